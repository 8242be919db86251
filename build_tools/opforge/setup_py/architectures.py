"""The GPU architectures in a setup.py's commands, which a pretended GPU must not narrow."""

import re
from collections.abc import Iterable

from opforge.base.versions import release_of
from opforge.cxx.command import (
    ARCHITECTURE_OPTIONS,
    DEPFILE_OPTIONS,
    Command,
    CompilerArgument,
    arguments,
)
from opforge.toolchain.accelerators.interface import Accelerator

_CODE = re.compile(r"(sm|compute)_(\d+)(\d[af]?)")


def named_by(items: Iterable[CompilerArgument], *, with_bare_ptx: bool = False) -> tuple[str, ...]:
    """Those for which these options ask, as torch's variables spell them."""
    machine_code, ptx = [], []
    for option, value, _ in (item for item in items if item.name in ARCHITECTURE_OPTIONS):
        if option == "--offload-arch":
            machine_code += [name for name in value.split(",") if name != "native"]
        for kind, major, minor in _CODE.findall(re.sub(r"arch=\w+", "", value)):
            machine_code += [f"{major}.{minor}"] if kind == "sm" else []
            ptx += [f"{major}.{minor}"] if kind == "compute" or option == "-arch" else []
    names = dict.fromkeys([*machine_code, *(ptx if with_bare_ptx else ())])
    return tuple(name + "+PTX" * (name in ptx) for name in names)


def plain(name: str) -> str:
    """9.0 for 9.0a+PTX."""
    return name if name.startswith("gfx") else "{}.{}".format(*release_of(name))


class SecondOpinionNeededError(Exception):
    """Only a run beside another GPU can tell whether a command follows the GPU."""


class Widening:
    """Gives all the wanted architectures to a command that would follow whichever GPU it saw."""

    def __init__(self, accelerator: Accelerator, wanted: tuple[str, ...]) -> None:
        """The last of `wanted` is the one that is pretended."""
        self._accelerator, self.wanted = accelerator, wanted
        self._following: set[tuple[str, ...]] | None = None

    def learn(self, commands: Iterable[Command]) -> None:
        """`commands` come from a run beside the first of the wanted architectures."""
        self._following = {_rest(c) for c in commands if _is_only_for(c, self.wanted[0])}

    def applied_to(self, command: Command) -> Command:
        is_one_gpu = plain(self.wanted[0]) == plain(self.wanted[-1])
        if is_one_gpu or not _is_only_for(command, self.wanted[-1]):
            return command
        if self._following is None:
            raise SecondOpinionNeededError
        if _rest(command) not in self._following:
            return command
        options = arguments(self._accelerator.compile_options(self.wanted, (), uses_aten=False))
        added = (item.words[0] for item in options if item.name in ARCHITECTURE_OPTIONS)
        return Command([*command.without(*ARCHITECTURE_OPTIONS), *added])


def _is_only_for(command: Command, architecture: str) -> bool:
    names = named_by(command.arguments, with_bare_ptx=True)
    return {*map(plain, names)} == {plain(architecture)}


def _rest(command: Command) -> tuple[str, ...]:
    return tuple(command.without("-o", *ARCHITECTURE_OPTIONS, *DEPFILE_OPTIONS))
