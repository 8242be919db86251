"""Chooses, among the wheels of a release, one that can stand for a build on this machine."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from opforge.base.versions import release_of
from opforge.package.record import BuildRecord
from opforge.project.flags import Choices
from opforge.release.publish.manifest import WheelEntry
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import Accelerator
from opforge.toolchain.target import Torch


class Wanted(NamedTuple):
    torch: Torch
    tags: Sequence[Tag]
    """Those that this Python can install, the best first."""
    choices: Choices
    accelerator_names: Sequence[str]
    """Those that the project has code for."""


def best(wheels: Sequence[WheelEntry], wanted: Wanted) -> WheelEntry | None:
    builds = (
        (wheel, BuildRecord.from_json(wheel["build"])) for wheel in installable(wheels, wanted.tags)
    )
    fitting = [(wheel, build) for wheel, build in builds if _fits(build, wanted)]
    return min(fitting, key=lambda pair: _distance(pair[1], wanted))[0] if fitting else None


def installable(wheels: Sequence[WheelEntry], tags: Sequence[Tag]) -> list[WheelEntry]:
    """The best first."""
    places = {tag: place for place, tag in enumerate(tags)}

    def place_of(wheel: WheelEntry) -> int:
        return min(places.get(tag, len(tags)) for tag in parse_wheel_filename(wheel["file"])[3])

    return sorted((wheel for wheel in wheels if place_of(wheel) < len(tags)), key=place_of)


def _fits(build: BuildRecord, wanted: Wanted) -> bool:
    torch, gpu = wanted.torch, build.gpu_code
    # A nightly or a vendor's build of torch has the number of a release, but not its symbols.
    is_same_torch = release_of(build.torch) == release_of(torch.version)
    is_same_torch &= not Version(torch.version).is_prerelease and build.cxx11_abi == torch.cxx11_abi
    asked = wanted.choices.switches.items()
    has_flags = all(build.flags.get(name, switch.on) == switch.on for name, switch in asked)
    if not (is_same_torch and has_flags and build.accelerator is _accelerator(wanted)):
        return False
    if gpu is None:
        return True
    listed = wanted.choices.options.get(gpu.accelerator.architectures_option)
    built = {code for name in gpu.architectures for code in gpu.accelerator.code_for(name)}
    has_architectures = listed is None or built.issuperset(re.findall(r"[^\s;,]+", listed.value))
    its_toolkit = release_of(str(gpu.accelerator.version_in(torch)))
    return has_architectures and release_of(gpu.version)[0] == its_toolkit[0]


def _accelerator(wanted: Wanted) -> Accelerator | None:
    """The accelerator that a wheel must have code for, though a CPU wheel would load too."""
    for item in accelerators.ALL:
        is_refused = wanted.choices.requested(item.flag) is False
        if (
            item.name in wanted.accelerator_names
            and item.version_in(wanted.torch)
            and not is_refused
        ):
            return item
    return None


def _distance(build: BuildRecord, wanted: Wanted) -> tuple[int, bool, int]:
    """Flags as near to their defaults as can be, then torch's own toolkit, or the next older."""
    declared, gpu = wanted.choices.declared, build.gpu_code
    unusual = sum(
        on != declared[name].default for name, on in build.flags.items() if name in declared
    )
    if gpu is None:
        return unusual, False, 0
    gap = release_of(gpu.version)[1] - release_of(str(gpu.accelerator.version_in(wanted.torch)))[1]
    return unusual, gap > 0, abs(gap)
