"""What opforge asks of a platform."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, NamedTuple


class InstructionSet(NamedTuple):
    """One level that `isa-sources` are compiled for. <opforge/isa.h> chooses among them."""

    name: str
    options: tuple[str, ...] = ()
    processor_feature: str = ""
    """What a processor lists in /proc/cpuinfo if it can run this level."""


BASELINE = InstructionSet("baseline")


class Platform(ABC):
    library_suffix: ClassVar[str]
    library_patterns: ClassVar[tuple[str, ...]]
    """The names of shared libraries, versioned ones too."""
    abi3_module_suffix: ClassVar[str]
    refuse_undefined_symbols: ClassVar[str]
    """The linker's option for that."""

    def __init__(self, name: str, machine: str) -> None:
        """Such as "linux-x86_64" and "x86_64"."""
        self.name, self.machine = name, machine

    def __repr__(self) -> str:
        return self.name  # the same in every process, as a fingerprint needs

    @property
    def wheel_tag(self) -> str:
        return re.sub(r"[-.]", "_", self.name)

    @property
    @abstractmethod
    def instruction_sets(self) -> tuple[InstructionSet, ...]:
        """In rising order, from `BASELINE`."""

    @abstractmethod
    def run_path(self, folder: str, other_folder: str) -> str:
        """How a binary in `folder` names `other_folder` to the loader, wherever both are moved."""

    @abstractmethod
    def link_if_used(self, libraries: Iterable[str]) -> str:
        """One option that makes a binary depend on only those libraries whose symbols it uses."""

    @property
    @abstractmethod
    def release_policy(self) -> str:
        """The standard of portability that released wheels meet, such as manylinux_2_28."""

    @property
    @abstractmethod
    def installable_tags(self) -> list[str]:
        """The platform tags of the wheels that run on every system within that standard."""

    @property
    @abstractmethod
    def cibuildwheel_name(self) -> str: ...

    @property
    @abstractmethod
    def conda_name(self) -> str: ...

    @property
    @abstractmethod
    def emulator(self) -> str:
        """The program that runs this platform's binaries as another processor would."""
