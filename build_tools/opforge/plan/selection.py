"""Which libraries and tests a set of flags turns on, and with which files."""

from collections.abc import Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from opforge.project import flags
from opforge.project.flags import Switch
from opforge.project.model import Project
from opforge.project.settings import BinarySettings, Inputs, joined
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import Accelerator

SettingsT = TypeVar("SettingsT", bound=BinarySettings, covariant=True)


class Selected(NamedTuple, Generic[SettingsT]):
    name: str
    settings: SettingsT
    """With the lists of each `add-when` whose flag is on appended."""
    sources: tuple[str, ...]
    isa_sources: tuple[str, ...]
    accelerator: Accelerator | None
    gpu_only: bool


def select(
    project: Project, table: Mapping[str, SettingsT], switches: Mapping[str, Switch]
) -> list[Selected[SettingsT]]:
    active = next((item for item in accelerators.ALL if switches[item.flag].on), None)
    selected = []
    for name, settings in table.items():
        required = [item for item in accelerators.ALL if item.is_required_by(project, settings)]
        is_wanted = flags.is_on(settings.when, switches) if settings.when else True
        if not is_wanted or (required and active not in required):
            continue
        added = [part for flag, part in settings.add_when.items() if flags.is_on(flag, switches)]
        parts: list[Inputs] = [settings, *added]
        isa_sources = _matched(project, (part.isa_sources for part in parts))
        listed = _matched(project, (part.sources for part in parts)) - isa_sources
        uses_gpu = active is not None and active.is_used_by(project, settings, parts)
        selected.append(
            Selected(
                name,
                joined(settings, *parts),
                sources=tuple(sorted(path for path in listed if _can_compile(path, active))),
                isa_sources=tuple(sorted(isa_sources)),
                accelerator=active if uses_gpu else None,
                gpu_only=bool(required),
            )
        )
    return selected


def _matched(project: Project, lists: Iterable[tuple[str, ...]]) -> set[str]:
    return {path for patterns in lists for path in project.matches[patterns]}


def _can_compile(source: str, active: Accelerator | None) -> bool:
    compilers = [item for item in accelerators.ALL if item.compiles(source)]
    return not compilers or active in compilers
