"""The kinds of GPU that opforge builds for: one module each, behind `interface.Accelerator`."""

from collections.abc import Mapping

from opforge.base.context import Context
from opforge.project import flags
from opforge.project.flags import GENERAL_FLAGS, BuiltIn, Choices
from opforge.project.model import Project
from opforge.project.settings import Flag
from opforge.toolchain import platforms
from opforge.toolchain.accelerators.cuda import Cuda
from opforge.toolchain.accelerators.interface import Accelerator
from opforge.toolchain.accelerators.rocm import Rocm
from opforge.toolchain.target import Torch

ALL: tuple[Accelerator, ...] = (Cuda(), Rocm())
USUAL = ALL[0]
"""Output always names this one, and the others only where they take part."""


def named(name: str) -> Accelerator:
    return next(item for item in ALL if item.name == name)


def built_in_flags() -> BuiltIn:
    switches = {item.flag: Flag(help=f"Build the {item.title} sources") for item in ALL}
    options = ("MAX_JOBS", *(item.architectures_option for item in ALL))
    return BuiltIn(switches | GENERAL_FLAGS, options, tuple(item.name for item in platforms.ALL))


def read_flags(
    project: Project, given: Mapping[str, str], origin: str, context: Context
) -> Choices:
    return flags.read(project, given, origin, built_in_flags(), context)


def worth_naming(choices: Choices, torch: Torch) -> list[Accelerator]:
    """The usual one, and any that the user has asked for or that torch was built for."""
    others = (item for item in ALL[1:] if choices.requested(item.flag) or item.version_in(torch))
    return [USUAL, *others]


def kind_of(torch: Torch) -> str:
    """Says "CPU", or the title of the accelerator that this torch was built for."""
    return next((item.title for item in ALL if item.version_in(torch)), "CPU")
