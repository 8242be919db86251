"""Finds the shared libraries of the project that its declared libraries need, so that they ship.

They are the SHARED targets of its own CMake code, and the prebuilt libraries that it links.
"""

import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from opforge.base import files
from opforge.base.errors import BuildError
from opforge.compile.cmake import lists
from opforge.compile.ninja import manifest
from opforge.compile.ninja.deps_log import DepsLog
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.plan.model import BuildPlan
from opforge.project import prebuilt
from opforge.toolchain import provided_libraries

if TYPE_CHECKING:
    from opforge.toolchain.platforms.elf import Linkage


def find(plan: BuildPlan) -> dict[str, Path]:
    """By their path in a wheel. The answer is remembered, so that a no-op reads no library."""
    project = plan.project
    folders = [
        folder
        for library in plan.libraries
        for folder in prebuilt.library_folders(project.root, library.recipe.linking.libraries)
    ]
    if not folders and not project.settings.cmake:
        return {}
    question = ("helper libraries", plan.build_dir, folders, project.settings)
    answer = ProbeCache(project.build_root).get(question, _Search(plan, folders).run)
    return {member: Path(file) for member, file in answer.items()}


class _Search:
    def __init__(self, plan: BuildPlan, folders: list[Path]) -> None:
        self._plan, self._folders = plan, folders
        self._declared = {
            library.file: plan.build_dir / lists.output_of(library) for library in plan.libraries
        }
        self._found: dict[str, Path] = {}
        self._meant: dict[str, Path] = {}
        self._cut_off: set[str] = set()
        self._looked_at = {plan.build_dir / name for name in manifest.FILES}

    def run(self) -> Findings:
        steps = manifest.read_steps(self._plan.build_dir, DepsLog(self._plan.build_dir))
        linked = {
            Path(step.main_output): [Path(p) for p in step.inputs if prebuilt.is_library(p)]
            for step in steps
            if step.kind == "link"
        }
        if not self._plan.target.platform.has_run_paths:  # the linker read only import libraries
            self._folders = [*self._folders, *(output.parent for output in linked)]
        for member, file in self._declared.items():
            self._follow(member, file, [], linked)
        answer = {member: str(self._shipped(member)) for member in self._found}
        return Findings(answer, map(str, self._looked_at))

    def _shipped(self, member: str) -> Path:
        """A helper is copied and changed if its RUNPATH would hide the helpers beside it."""
        from opforge.toolchain.platforms.elf import with_rpath_for_runpath

        if member not in self._cut_off:
            return self._found[member]
        copy = self._plan.build_dir / "helpers" / os.path.basename(member)
        files.write_if_changed(copy, with_rpath_for_runpath(self._found[member]))
        self._looked_at.add(copy)
        return copy

    def _follow(
        self, member: str, file: Path, inherited: list[str], linked: dict[Path, list[Path]]
    ) -> None:
        """`inherited` has the folders of the wheel that the libraries which load it search."""
        from opforge.toolchain.platforms.elf import from_origin

        linkage = self._read(file)
        if linkage is None:
            return
        searched = [f for entry in linkage.search_path if (f := from_origin(entry, member))]
        searched += [] if linkage.runpath else inherited
        near = [from_origin(entry, str(file)) or entry for entry in linkage.search_path]
        # A helper may be the target of the link that the linker was given.
        inputs = linked.get(file) or linked.get(file.resolve(), [])
        for name in linkage.needed:
            if "/" in name or provided_libraries.is_provided(name):
                continue
            places = [os.path.normpath(f"{folder}/{name}") for folder in searched]
            held = next((p for p in places if p in self._declared or p in self._found), None)
            if held and not self._is_ours(held):
                continue
            meant = self._source(name, inputs, [*map(Path, near), file.parent])
            place, source = (None if held else self._in_package(places)) or (
                held or self._destination(name, places),
                meant or self._source(name, inputs, self._folders),
            )
            if not source or any(
                fnmatchcase(place, p) for p in self._plan.project.settings.exclude
            ):
                continue
            if linkage.runpath and self._is_ours(member) and place not in places:
                self._cut_off.add(member)
            if meant and self._is_ours(place):
                # It replaces a file that was taken only for its name.
                source = self._meant.setdefault(place, meant)
                self._require_alike(name, source, meant)
            if place not in self._found or (meant and self._found[place] != source):
                self._found[place] = source
                self._follow(place, source, [*searched, *inherited], linked)

    def _require_alike(self, name: str, first: Path, second: Path) -> None:
        if first != second and files.sha256(first) != files.sha256(second):
            raise BuildError(
                f"two different libraries are both needed as {name}, and a process loads only one",
                *(os.path.relpath(file, self._plan.project.root) for file in (first, second)),
                fix="link the same one everywhere, or give one another file name and soname; "
                "for a prebuilt library run: patchelf --set-soname NAME FILE",
            )

    def _in_package(self, places: list[str]) -> tuple[str, Path] | None:
        """A library that already lies where the loader will look ships from there."""
        project = self._plan.project
        for place in places:
            if place.partition("/")[0] in project.packages and not self._is_ours(place):
                self._looked_at.add(file := project.in_place(place))
                if file.is_file():
                    return place, file
        return None

    def _destination(self, name: str, places: list[str]) -> str:
        return next(filter(self._is_ours, places), f"{self._plan.helper_folder}/{name}")

    def _is_ours(self, place: str) -> bool:
        return place.startswith(f"{self._plan.helper_folder}/")

    def _source(self, name: str, inputs: list[Path], near: list[Path]) -> Path | None:
        """The project's file that the linker took for `name`, else one that has this name."""
        for file in inputs:
            if (linkage := self._read(file)) and (linkage.soname or file.name) == name:
                return file if self._is_own(file) else None
        named = [folder / name for folder in near if folder.is_absolute()]
        self._looked_at.update(named)
        return next((file for file in named if self._read(file) and self._is_own(file)), None)

    def _is_own(self, file: Path) -> bool:
        tops = (self._plan.project.root, self._plan.build_dir, *self._folders)
        if file in self._declared.values() or prebuilt.holds_stubs(file.parent):
            return False
        return any(prebuilt.belongs_to(file.parent, top) for top in tops)

    def _read(self, file: Path) -> "Linkage | None":
        from opforge.toolchain.platforms.binaries import read_linkage
        from opforge.toolchain.platforms.elf import DamagedBinaryError

        self._looked_at.add(file)
        try:
            return read_linkage(file, with_windows=not self._plan.target.platform.has_run_paths)
        except (OSError, DamagedBinaryError):
            return None
