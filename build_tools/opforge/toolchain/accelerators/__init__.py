"""The kinds of GPU that opforge builds for: one module each, behind `interface.Accelerator`."""

from opforge.project.flags import BuiltIn
from opforge.project.settings import Flag
from opforge.toolchain.accelerators.cuda import Cuda
from opforge.toolchain.accelerators.interface import Accelerator

ALL: tuple[Accelerator, ...] = (Cuda(),)


def built_in_flags() -> BuiltIn:
    switches = {item.flag: Flag(help=f"Build the {item.title} sources") for item in ALL}
    return BuiltIn.including(switches, (item.architectures_option for item in ALL))
