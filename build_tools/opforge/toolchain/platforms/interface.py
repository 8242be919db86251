"""What opforge asks of a platform."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from opforge.base.context import Context


class InstructionSet(NamedTuple):
    """One level that `isa-sources` are compiled for. <opforge/isa.h> chooses among them."""

    name: str
    options: tuple[str, ...] = ()
    processor_feature: str = ""
    """What a processor lists in /proc/cpuinfo if it can run this level."""


_AVX2 = ("-mavx2", "-mfma", "-mf16c")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl")
_WIDER_INSTRUCTION_SETS = {
    "x86_64": (InstructionSet("avx2", _AVX2, "avx2"), InstructionSet("avx512", _AVX512, "avx512vl"))
}


class PythonLayout(NamedTuple):
    """Where one version of Python has its files, relative to an installation or an environment."""

    interpreter: str
    include: str
    module_suffix: str
    environment_interpreter: str
    site_packages: str


class Emulation(NamedTuple):
    command: tuple[str, ...]
    """It goes before the program."""
    variables: dict[str, str]
    beside_python: tuple[Path, ...] = ()
    """Files that an environment must have in the folder of its interpreter."""


class Platform(ABC):
    system: ClassVar[str]
    """In messages, and as CMAKE_SYSTEM_NAME."""
    library_suffix: ClassVar[str]
    abi3_module_suffix: ClassVar[str]
    untagged_module_suffix: ClassVar[str]
    refuse_undefined_symbols = "-Wl,--no-undefined"
    build_files: ClassVar[dict[str, Path]]
    """By their name in a build's runtime/. `platform.cmake` defines `_opforge_also_search`."""
    torch_library: ClassVar[str]
    """The file in torch/lib that has the functions of the stable ABI."""
    has_run_paths: ClassVar[bool]
    """If not, a library finds another by its file name alone, and the loader names the folders."""
    emulator_package: ClassVar[str]
    """Debian's name for what has the emulator."""

    emulator: str
    """The program that runs this platform's binaries on another."""
    system_packages: Sequence[str] = ()
    """What its Python and torch need from conda-forge to run under the emulator."""
    portable_tag: str
    """The platform tag of a wheel that an index accepts."""
    installable_tags: Sequence[str]
    """The platform tags of the wheels that run wherever one with `portable_tag` does."""
    conda_name: str
    uv_name: str

    def __init__(self, name: str, machine: str) -> None:
        """Such as "linux-x86_64" and "x86_64"."""
        self.name, self.machine = name, machine

    def __repr__(self) -> str:
        return self.name  # the same in every process, as a fingerprint needs

    # Building

    @property
    def wheel_tag(self) -> str:
        return re.sub(r"[-.]", "_", self.name)

    @property
    def instruction_sets(self) -> tuple[InstructionSet, ...]:
        """In rising order, from the baseline."""
        return (InstructionSet("baseline"), *_WIDER_INSTRUCTION_SETS.get(self.machine, ()))

    @abstractmethod
    def run_path(self, folder: str, other_folder: str) -> str:
        """How a binary in `folder` names `other_folder` to the loader, wherever both are moved."""

    @abstractmethod
    def link_if_used(self, libraries: Iterable[str]) -> str:
        """One option that makes a binary depend on only those libraries whose symbols it uses."""

    @abstractmethod
    def python_link_options(self, include: str, version: str, *, abi3: bool) -> list[str]:
        """The linker options of a module for the Python that has this folder of headers."""

    # Building on another platform

    @abstractmethod
    def is_named_by(self, triple: str) -> bool:
        """Whether a compiler that answers `-dumpmachine` like this builds for it."""

    @abstractmethod
    def cross_compiler(self, context: Context) -> str:
        """The path of a GCC for C++, whose libraries earn `portable_tag`."""

    @abstractmethod
    def claims(self, tag: str) -> bool:
        """Whether a wheel with this platform tag is meant for it."""

    # Running on another platform

    @abstractmethod
    def python_layout(self, version: str) -> PythonLayout: ...

    def can_be_emulated_on(self, host: "Platform") -> bool:
        return True

    @abstractmethod
    def emulation(self, python_prefix: Path) -> Emulation:
        """Says how to run the Python that is installed there, with `system_packages`."""

    def emulated_path(self, path: Path) -> str:
        """How a program under the emulator spells a path of the host."""
        return str(path)
