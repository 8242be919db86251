"""Which libraries and tests a build has, and with which files."""

import graphlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from opforge.project import flags
from opforge.project.flags import Switch
from opforge.project.model import Project
from opforge.project.settings import (
    BinarySettings,
    Group,
    Inputs,
    LibrarySettings,
    TestSettings,
    joined,
)
from opforge.toolchain import accelerators, platforms
from opforge.toolchain.accelerators.interface import Accelerator
from opforge.toolchain.platforms.interface import Platform

SettingsT = TypeVar("SettingsT", bound=BinarySettings, covariant=True)

Fit = Callable[[tuple[str, ...]], tuple[str, ...]]
"""From the architectures that some files name for themselves, to those to compile them for."""


class SelectedGroup(NamedTuple):
    name: str
    settings: Group
    sources: tuple[str, ...]
    own_architectures: tuple[str, ...]


@dataclass(frozen=True)
class Selected(Generic[SettingsT]):
    name: str
    settings: SettingsT
    """With the lists of each `add-when` whose flag is on appended."""
    sources: tuple[str, ...]
    isa_sources: tuple[str, ...]
    groups: tuple[SelectedGroup, ...]
    own_architectures: tuple[str, ...]
    """Empty if it takes those of the build."""
    accelerator: Accelerator | None
    gpu_only: bool

    @property
    def parts(self) -> list[Inputs]:
        return [self.settings, *(group.settings for group in self.groups)]

    @property
    def linked(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in part.libraries))


class Selection:
    def __init__(
        self,
        project: Project,
        switches: Mapping[str, Switch],
        platform: Platform,
        fit: Fit = lambda own: own,
    ) -> None:
        places = {item.name: Switch(item.name == platform.name, "") for item in platforms.ALL}
        switches = {**switches, **places}
        self._project, self._switches, self._fit = project, switches, fit
        self._active = next((item for item in accelerators.ALL if switches[item.flag].on), None)
        if self._active and self._active.stands_in_for:
            self._switches = {**switches, self._active.stands_in_for: switches[self._active.flag]}
        self.left_out: dict[str, str] = {}
        self.libraries: list[Selected[LibrarySettings]] = self._with_all_that_they_link(
            {item.name: item for item in self._select(project.settings.libraries)}
        )
        built = {library.name for library in self.libraries}
        self.tests: list[Selected[TestSettings]] = [
            test
            for test in self._select(project.settings.tests if built else {})
            if built.issuperset(test.linked)
        ]

    def _with_all_that_they_link(
        self, libraries: dict[str, Selected[LibrarySettings]]
    ) -> list[Selected[LibrarySettings]]:
        graph = {name: library.linked for name, library in libraries.items()}
        for name in filter(graph.__contains__, graphlib.TopologicalSorter(graph).static_order()):
            if missing := [other for other in graph[name] if other not in libraries]:
                self.left_out[name] = f"it links {missing[0]}, which is not built"
                del libraries[name]
            # What it links under any flags decides when it exists, and so when it can load.
            elif any(
                libraries[n].gpu_only for n in self._project.settings.libraries[name].libraries
            ):
                libraries[name] = replace(libraries[name], accelerator=self._active, gpu_only=True)
        return list(libraries.values())

    def _select(self, table: Mapping[str, SettingsT]) -> Iterator[Selected[SettingsT]]:
        project, switches, active = self._project, self._switches, self._active
        for name, settings in table.items():
            required = [item for item in accelerators.ALL if item.is_required_by(project, settings)]
            is_wanted = all(flags.is_on(name, switches) for name in settings.conditions)
            if not is_wanted or (required and active not in required):
                continue
            architectures = self._architectures(name, settings)
            if architectures is None:
                continue
            added = (
                part for flag, part in settings.add_when.items() if flags.is_on(flag, switches)
            )
            parts: list[Inputs] = [settings, *added]
            isa_sources = self._matched(part.isa_sources for part in parts)
            grouped = self._matched(group.sources for group in settings.groups.values())
            sources = self._compilable(
                self._matched(p.sources for p in parts) - isa_sources - grouped
            )
            groups = tuple(self._groups(name, settings))
            if not (sources or isa_sources or groups or project.settings.cmake):
                self.left_out[name] = "none of its groups is built"
                continue
            counted = [*parts, *settings.groups.values()]
            uses_gpu = active is not None and active.is_used_by(project, settings, counted)
            yield Selected(
                name,
                joined(settings, *parts),
                sources=sources,
                isa_sources=tuple(sorted(isa_sources)),
                groups=groups,
                own_architectures=architectures,
                accelerator=active if uses_gpu else None,
                gpu_only=bool(required),
            )

    def _groups(self, binary: str, settings: BinarySettings) -> Iterator[SelectedGroup]:
        """A file belongs to the first group that matches it."""
        taken: set[str] = set()
        for name, group in settings.groups.items():
            matched = self._matched([group.sources])
            sources = self._compilable(matched - taken)
            taken |= matched
            architectures = self._architectures(f"{binary}, group {name}", group)
            named_for = [item for item in accelerators.ALL if item.own_architectures(group, name)]
            if (
                sources
                and architectures is not None
                and (not named_for or self._active in named_for)
            ):
                yield SelectedGroup(name, group, sources, architectures)

    def _architectures(self, name: str, settings: Group) -> tuple[str, ...] | None:
        """None if it names some, and none of them is wanted."""
        written = {item: item.own_architectures(settings, name) for item in accelerators.ALL}
        own = written[self._active] if self._active else ()
        fitting = self._fit(own) if own else ()
        if fitting or not own:
            return fitting
        self.left_out[name] = f"it is for {' '.join(own)}, which this build is not"
        return None

    def _matched(self, lists: Iterable[tuple[str, ...]]) -> set[str]:
        return {path for patterns in lists for path in self._project.matches[patterns]}

    def _compilable(self, sources: Iterable[str]) -> tuple[str, ...]:
        def can_compile(source: str) -> bool:
            compilers = [item for item in accelerators.ALL if item.compiles(source)]
            return not compilers or self._active in compilers

        return tuple(sorted(filter(can_compile, sources)))
