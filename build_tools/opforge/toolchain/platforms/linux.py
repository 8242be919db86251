"""Linux with glibc, ELF libraries and a GNU-style linker, on any processor."""

import os
from collections.abc import Iterable

from opforge.base import defaults
from opforge.base.versions import release_of
from opforge.toolchain.platforms.interface import BASELINE, InstructionSet, Platform

GLIBC: str = defaults.table("manylinux")["glibc"]

_AVX2 = ("-mavx2", "-mfma", "-mf16c")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl")
_WIDER_INSTRUCTION_SETS = {
    "x86_64": (InstructionSet("avx2", _AVX2, "avx2"), InstructionSet("avx512", _AVX512, "avx512vl"))
}


class Linux(Platform):
    library_suffix = ".so"
    library_patterns = ("*.so", "*.so.*")
    abi3_module_suffix = ".abi3.so"
    refuse_undefined_symbols = "-Wl,--no-undefined"

    @property
    def instruction_sets(self) -> tuple[InstructionSet, ...]:
        return (BASELINE, *_WIDER_INSTRUCTION_SETS.get(self.machine, ()))

    def run_path(self, folder: str, other_folder: str) -> str:
        return f"$ORIGIN/{os.path.relpath(f'/{other_folder}', f'/{folder}')}".removesuffix("/.")

    def link_if_used(self, libraries: Iterable[str]) -> str:
        names = (f"-l{name}" for name in libraries)
        return ",".join(["-Wl,--push-state,--as-needed", *names, "--pop-state"])

    @property
    def release_policy(self) -> str:
        return "manylinux_{}_{}".format(*release_of(GLIBC))

    @property
    def installable_tags(self) -> list[str]:
        newest = release_of(GLIBC)[1]
        policies = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(5, newest + 1))]
        return [f"{policy}_{self.machine}" for policy in policies]

    @property
    def cibuildwheel_name(self) -> str:
        return f"manylinux_{self.machine}"

    @property
    def conda_name(self) -> str:
        return "linux-64" if self.machine == "x86_64" else f"linux-{self.machine}"

    @property
    def emulator(self) -> str:
        return f"qemu-{self.machine}"
