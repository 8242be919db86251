"""Chooses, among the wheels of a release, one that can stand for a build on this machine."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from opforge.base.context import Environ
from opforge.base.versions import release_of
from opforge.inputs.probe_cache import ProbeCache
from opforge.package.record import BuildRecord
from opforge.package.release_note import NotedWheel, digests
from opforge.project import flags
from opforge.project.flags import Choices, Switch
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import Accelerator, GpuCode
from opforge.toolchain.target import Torch

_CHANGE_ONLY_SPEED = ("USE_PCH", "USE_LEAN_HEADERS", "MAX_JOBS")


class Wanted(NamedTuple):
    torch: Torch
    tags: Sequence[Tag]
    """Those that this Python can install, the best first."""
    choices: Choices
    accelerator_names: Sequence[str]
    """Those that the project has code for."""
    environ: Environ


def best(wheels: Sequence[NotedWheel], wanted: Wanted) -> NotedWheel | None:
    builds = (
        (wheel, BuildRecord.from_json(wheel["build"])) for wheel in installable(wheels, wanted.tags)
    )
    fitting = [(wheel, build) for wheel, build in builds if _fits(wheel, build, wanted)]
    return min(fitting, key=lambda pair: _distance(pair[1], wanted))[0] if fitting else None


def installable(wheels: Sequence[NotedWheel], tags: Sequence[Tag]) -> list[NotedWheel]:
    """The best first."""
    places = {tag: place for place, tag in enumerate(tags)}

    def place_of(wheel: NotedWheel) -> int:
        return min(places.get(tag, len(tags)) for tag in parse_wheel_filename(wheel["file"])[3])

    return sorted((wheel for wheel in wheels if place_of(wheel) < len(tags)), key=place_of)


def _fits(wheel: NotedWheel, build: BuildRecord, wanted: Wanted) -> bool:
    torch, gpu = wanted.torch, build.gpu_code
    # A nightly or a vendor's build of torch has the number of a release, but not its symbols.
    is_same_torch = release_of(build.torch) == release_of(torch.version)
    is_same_torch &= not Version(torch.version).is_prerelease and build.cxx11_abi == torch.cxx11_abi
    if not (is_same_torch and _has_flags(wheel, build, wanted)):
        return False
    if gpu is None:
        return True
    its_toolkit = release_of(str(gpu.accelerator.version_in(torch)))
    return release_of(gpu.version)[0] == its_toolkit[0] and _has_architectures(wheel, gpu, wanted)


def _has_flags(wheel: NotedWheel, build: BuildRecord, wanted: Wanted) -> bool:
    """Whether each has the value that it would have in a compile, be that its default."""
    choices, accelerator = wanted.choices, _accelerator(wanted)
    if build.accelerator is not accelerator:
        return False
    automatic = {item.flag: Switch(item is accelerator, "torch") for item in accelerators.ALL}
    switches = flags.resolve(choices, automatic)
    differ = {name for name, s in switches.items() if build.flags.get(name, s.on) != s.on}
    given = {n: o.value for n, o in choices.options.items() if o.origin != flags.PYPROJECT}
    differ |= {name for name, _ in digests(given).items() ^ wheel["options"].items()}
    return differ <= {
        *_CHANGE_ONLY_SPEED,
        *(item.architectures_option for item in accelerators.ALL),
    }


def _has_architectures(wheel: NotedWheel, gpu: GpuCode, wanted: Wanted) -> bool:
    accelerator = gpu.accelerator
    if listed := wanted.choices.options.get(accelerator.architectures_option):
        built = {code for name in gpu.architectures for code in accelerator.code_for(name)}
        return built.issuperset(re.findall(r"[^\s;,]+", listed.value))
    if accelerator.architectures_option not in wheel["options"]:
        return True  # it has the usual ones, as a compile would
    local = accelerator.find_local_gpus(wanted.environ, ProbeCache())
    return all(any(accelerator.serves(name, one) for name in gpu.architectures) for one in local)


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


def _distance(build: BuildRecord, wanted: Wanted) -> tuple[bool, int]:
    """torch's own toolkit comes first, then the next older."""
    if (gpu := build.gpu_code) is None:
        return False, 0
    gap = release_of(gpu.version)[1] - release_of(str(gpu.accelerator.version_in(wanted.torch)))[1]
    return gap > 0, abs(gap)
