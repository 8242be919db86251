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
    refuse_undefined_symbols = "-Wl,--no-undefined"
    build_files: ClassVar = {"platform.cmake": Path(__file__).with_suffix(".cmake")}
    torch_library = "libtorch_cpu.so"
    has_run_paths = True
    emulator_package = "qemu-user"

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
        """A distribution's cross compiler links against a glibc that is too new for manylinux."""
        from opforge.toolchain import downloads

        gcc = defaults.table("manylinux")["cross-gcc"]
        packages = [f"gxx_impl_{self.conda_name}={gcc}", f"sysroot_{self.conda_name}={GLIBC}"]
        name = f"the cross compiler for {self.name}"
        fix = f"or set CXX to your own, such as {self.machine}-linux-gnu-g++"

        def make(prefix: Path) -> None:
            downloads.install_from_conda(name, prefix, packages, context.environ, other_fix=fix)
            self._fit_to_manylinux(prefix, context)

        prefix = downloads.folder(f"gcc-{self.name}", packages, make, context)
        return f"{prefix}/bin/{self._triple}-g++"

    def _fit_to_manylinux(self, prefix: Path, context: Context) -> None:
        """This GCC's shared runtime is newer than manylinux allows, so it is linked statically.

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
        # conda's gcc writes its own folder into each library as an absolute RPATH.
        specs = re.sub(
            rf"-rpath {re.escape(str(prefix))}/lib\b", "", (private / "specs").read_text()
        )
        files.write_if_changed(
            private / "specs", f"{specs}*link:\n+ --exclude-libs=libstdc++.a\n\n"
        )

    @property
    def _triple(self) -> str:
        return f"{self.machine}-conda-linux-gnu"

    @property
    def release_policy(self) -> str:
        """The standard of portability that released wheels meet."""
        return "manylinux_{}_{}".format(*release_of(GLIBC))

    @property
    def portable_tag(self) -> str:
        return f"{self.release_policy}_{self.machine}"

    @property
    def installable_tags(self) -> list[str]:
        newest = release_of(GLIBC)[1]
        policies = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(5, newest + 1))]
        return [f"{policy}_{self.machine}" for policy in policies]

    def claims(self, tag: str) -> bool:
        return "linux" in tag and tag.endswith(f"_{self.machine}")

    @property
    def cibuildwheel_name(self) -> str:
        return f"manylinux_{self.machine}"

    @property
    def conda_name(self) -> str:
        return "linux-64" if self.machine == "x86_64" else f"linux-{self.machine}"

    @property
    def uv_name(self) -> str:
        return f"{self.machine}-{self.release_policy}"

    def python_layout(self, version: str) -> PythonLayout:
        return PythonLayout(
            interpreter=f"bin/python{version}",
            include=f"include/python{version}",
            module_suffix=f".cpython-{version.replace('.', '')}-{self.machine}-linux-gnu.so",
            environment_interpreter="bin/python",
            site_packages=f"lib/python{version}/site-packages",
        )

    @property
    def system_packages(self) -> list[str]:
        return [f"sysroot_{self.conda_name}={GLIBC}", "libstdcxx"]

    @property
    def emulator(self) -> str:
        return f"qemu-{self.machine}"

    def emulation(self, python_prefix: Path) -> Emulation:
        sysroot = python_prefix / self._triple / "sysroot"
        command = (self.emulator, "-cpu", _EMULATED_PROCESSORS[self.machine], "-L", str(sysroot))
        return Emulation((*command, "-E", f"LD_LIBRARY_PATH={python_prefix}/lib"), {})
