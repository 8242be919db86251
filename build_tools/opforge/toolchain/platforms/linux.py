"""Linux with glibc, ELF libraries and a GNU-style linker, on any processor."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from opforge.base import defaults, files, process
from opforge.base.context import Context
from opforge.base.versions import release_of
from opforge.binary.model import LINUX
from opforge.toolchain.platforms.interface import Emulation, Platform, PythonLayout

GLIBC: str = defaults.table("manylinux")["glibc"]

# qemu's default has every extension, and emulates pointer authentication very slowly.
_EMULATED_PROCESSORS = {"aarch64": "neoverse-n1", "x86_64": "Haswell"}


class Linux(Platform):
    system = LINUX
    library_suffix = untagged_module_suffix = ".so"
    abi3_module_suffix = ".abi3.so"
    build_files: ClassVar = {"platform.cmake": Path(__file__).with_suffix(".cmake")}
    torch_library = "libtorch_cpu.so"
    has_run_paths = True
    emulator_package = "qemu-user"
    release_policy = "manylinux_{}_{}".format(*release_of(GLIBC))
    """The standard of portability that released wheels meet."""

    def __init__(self, name: str, machine: str) -> None:
        super().__init__(name, machine)
        older = (f"manylinux_2_{minor}" for minor in range(5, release_of(GLIBC)[1] + 1))
        policies = ("manylinux2014", *older, "linux")  # PyTorch's index has torch 2.6 as the last
        self.installable_tags = [f"{policy}_{machine}" for policy in policies]
        self.portable_tag = f"{self.release_policy}_{machine}"
        self.cibuildwheel_name = f"manylinux_{machine}"
        self.conda_name = "linux-64" if machine == "x86_64" else f"linux-{machine}"
        self.uv_name = f"{machine}-{self.release_policy}"
        self.emulator = f"qemu-{machine}"
        self.system_packages = [f"sysroot_{self.conda_name}={GLIBC}", "libstdcxx"]
        self._triple = f"{machine}-conda-linux-gnu"

    def run_path(self, folder: str, other_folder: str) -> str:
        return f"$ORIGIN/{os.path.relpath(f'/{other_folder}', f'/{folder}')}".removesuffix("/.")

    def link_if_used(self, libraries: Iterable[str]) -> str:
        names = (f"-l{name}" for name in libraries)
        return ",".join(["-Wl,--push-state,--as-needed", *names, "--pop-state"])

    def python_link_options(self, include: str, version: str, *, abi3: bool) -> list[str]:
        return []  # the interpreter supplies the symbols

    def is_named_by(self, triple: str) -> bool:
        return triple.startswith(f"{self.machine}-") and "-linux" in triple

    def cross_compiler(self, context: Context) -> str:
        """Fetches conda's GCC. A distribution's links against a glibc too new for manylinux."""
        from opforge.toolchain import downloads

        gcc = defaults.table("manylinux")["cross-gcc"]
        packages = [f"gxx_impl_{self.conda_name}={gcc}", f"sysroot_{self.conda_name}={GLIBC}"]
        name = f"the cross compiler for {self.name}"
        fix = f"or set CXX to your own, such as {self.machine}-linux-gnu-g++"

        def make(prefix: Path) -> None:
            downloads.install_from_conda(name, prefix, packages, context.environ, other_fix=fix)
            self._fit_to_manylinux(prefix, context)

        prefix = downloads.folder(f"gcc-{self.name}", packages, make, context)
        return self.gxx_in(prefix)

    def install_native_gcc(self, major: int, prefix: Path, context: Context) -> None:
        """Fetches conda's GCC, for libraries that use this machine's C++ runtime."""
        from opforge.toolchain import downloads

        packages = [f"gxx_impl_{self.conda_name}={major}", f"sysroot_{self.conda_name}={GLIBC}"]
        fix = f"or install g++-{major}"
        downloads.install_from_conda("GCC", prefix, packages, context.environ, other_fix=fix)
        # Debian keeps a part of Python's headers there.
        self._edit_specs(prefix, "*cpp:\n+ -idirafter /usr/include")

    def gxx_in(self, prefix: Path) -> str:
        return f"{prefix}/bin/{self._triple}-g++"

    def _fit_to_manylinux(self, prefix: Path, context: Context) -> None:
        """Has this GCC link its runtime statically, since that is newer than manylinux allows.

        The unwinder stays shared, because an exception passes through torch's code too.
        """
        (private,) = (prefix / "lib/gcc" / self._triple).iterdir()
        files.write_if_changed(private / "libstdc++.so", "INPUT(-l:libstdc++.a)\n")
        files.write_if_changed(private / "libgcc_s.so", "GROUP(-lgcc libgcc_s.so.1)\n")
        for archive in (*prefix.rglob("libstdc++.a"), private / "libgcc.a"):
            with files.replacing(archive) as smaller:  # or their debug information fills the wheel
                process.capture(
                    [f"{prefix}/bin/{self._triple}-objcopy", "--strip-debug", archive, smaller],
                    failure=f"cannot strip {archive.name}",
                    env=context.environ,
                )
        self._edit_specs(prefix, "*link:\n+ --exclude-libs=libstdc++.a")

    def _edit_specs(self, prefix: Path, addition: str) -> None:
        """conda's gcc would write its own folder into each library as an absolute RPATH."""
        (file,) = (prefix / "lib/gcc" / self._triple).glob("*/specs")
        specs = re.sub(rf"-rpath {re.escape(str(prefix))}/lib\b", "", file.read_text())
        files.write_if_changed(file, f"{specs}{addition}\n\n")

    def claims(self, tag: str) -> bool:
        return "linux" in tag and tag.endswith(f"_{self.machine}")

    def python_layout(self, version: str) -> PythonLayout:
        return PythonLayout(
            interpreter=f"bin/python{version}",
            include=f"include/python{version}",
            module_suffix=f".cpython-{version.replace('.', '')}-{self.machine}-linux-gnu.so",
            environment_interpreter="bin/python",
            site_packages=f"lib/python{version}/site-packages",
        )

    def emulation(self, python_prefix: Path) -> Emulation:
        sysroot = python_prefix / self._triple / "sysroot"
        command = (self.emulator, "-cpu", _EMULATED_PROCESSORS[self.machine], "-L", str(sysroot))
        return Emulation((*command, "-E", f"LD_LIBRARY_PATH={python_prefix}/lib"), {})
