"""Finds the shared libraries of the project that its declared libraries need, so that they ship.

They are the SHARED targets of its own CMake code, and the prebuilt libraries that it links.
"""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from opforge import binary
from opforge.base import files
from opforge.base.errors import BuildError
from opforge.binary.dependencies import Need, follow
from opforge.binary.model import Binary, from_origin
from opforge.compile.cmake import lists
from opforge.compile.ninja import manifest
from opforge.cxx import depfile
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.plan.model import BuildPlan
from opforge.project import prebuilt
from opforge.toolchain import provided_libraries


def find(plan: BuildPlan) -> dict[str, Path]:
    """Returns the helpers by their path in a wheel. Cached, so that a no-op reads no library."""
    project = plan.project
    folders = [
        folder
        for library in plan.libraries
        for folder in prebuilt.library_folders(project.root, library.recipe.linking.libraries)
    ]
    if not folders and not project.settings.cmake:
        return {}
    key = ("helper libraries", plan.build_dir, folders, project.settings)
    answer = ProbeCache(project.build_root).get(key, _Search(plan, folders).run)
    return {member: Path(file) for member, file in answer.items()}


class _Search:
    def __init__(self, plan: BuildPlan, folders: list[Path]) -> None:
        self._plan, self._folders = plan, folders
        self._declared = {
            library.file: plan.build_dir / lists.output_of(library) for library in plan.libraries
        }
        self._link_inputs: dict[Path, list[Path]] = {}
        self._found: dict[str, Path] = {}
        self._linked_file: dict[str, Path] = {}
        self._needs_rpath: set[str] = set()
        self._looked_at = {plan.build_dir / name for name in manifest.FILES}

    def run(self) -> Findings:
        for step in manifest.read_steps(self._plan.build_dir):
            if step.kind == "link":
                reported = depfile.of_linker(f"{step.main_output}.d")
                read = (depfile.as_spelled(str(self._plan.build_dir), path) for path in reported)
                libraries = map(Path, filter(prebuilt.is_library, (*step.inputs, *read)))
                self._link_inputs[Path(step.main_output)] = [*libraries]
        if not self._plan.target.platform.has_run_paths:  # the linker read only import libraries
            self._folders = [*self._folders, *(output.parent for output in self._link_inputs)]
        for member, file in self._declared.items():
            if library := self._read(file):
                # A helper's RUNPATH may yet become an RPATH.
                follow(library._replace(location=member), self._add_helper, inherit_runpath=True)
        answer = {member: str(self._shipped(member)) for member in self._found}
        return Findings(answer, map(str, self._looked_at))

    def _shipped(self, member: str) -> Path:
        """Returns the helper's file, or a changed copy if its RUNPATH would hide other helpers."""
        from opforge.binary import elf

        if member not in self._needs_rpath:
            return self._found[member]
        copy = self._plan.build_dir / "helpers" / os.path.basename(member)
        files.write_if_changed(copy, elf.with_rpath_for_runpath(self._found[member]))
        self._looked_at.add(copy)
        return copy

    def _add_helper(self, need: Need) -> Binary | None:
        """Chooses the file that meets a need, and its place. Returns it if it is new."""
        name, places, member, file = need.name, need.places, need.by.location, need.by.path
        if "/" in name or provided_libraries.is_provided(name):
            return None
        held = next((p for p in places if p in self._declared or p in self._found), None)
        if held and not self._in_helper_folder(held):
            return None
        near = [Path(from_origin(entry, str(file)) or entry) for entry in need.by.search_path]
        # A helper may be the target of the link that the linker was given.
        inputs = self._link_inputs.get(file) or self._link_inputs.get(file.resolve(), [])
        linked = self._source(name, inputs, [*near, file.parent])
        place, source = (None if held else self._in_package(places)) or (
            held or self._destination(name, places),
            linked or self._source(name, inputs, self._folders),
        )
        if not source or any(fnmatchcase(place, p) for p in self._plan.project.settings.exclude):
            return None
        if need.by.runpath and self._in_helper_folder(member) and place not in places:
            self._needs_rpath.add(member)
        if linked and self._in_helper_folder(place):
            # It replaces a file that was taken only for its name.
            source = self._linked_file.setdefault(place, linked)
            self._require_alike(name, source, linked)
        if place in self._found and not (linked and self._found[place] != source):
            return None
        self._found[place] = source
        helper = self._read(source)
        return helper._replace(location=place) if helper else None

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
            if place.partition("/")[0] in project.packages and not self._in_helper_folder(place):
                self._looked_at.add(file := project.in_place(place))
                if file.is_file():
                    return place, file
        return None

    def _destination(self, name: str, places: list[str]) -> str:
        return next(filter(self._in_helper_folder, places), f"{self._plan.helper_folder}/{name}")

    def _in_helper_folder(self, place: str) -> bool:
        return place.startswith(f"{self._plan.helper_folder}/")

    def _source(self, name: str, inputs: list[Path], near: list[Path]) -> Path | None:
        """The project's file that the linker took for `name`, else one that has this name."""
        for file in inputs:
            if (library := self._read(file)) and (library.soname or file.name) == name:
                return file if self._is_own(file) else None
        named = [folder / name for folder in near if folder.is_absolute()]
        self._looked_at.update(named)
        return next((file for file in named if self._read(file) and self._is_own(file)), None)

    def _is_own(self, file: Path) -> bool:
        tops = (self._plan.project.root, self._plan.build_dir, *self._folders)
        if file in self._declared.values() or prebuilt.holds_stubs(file.parent):
            return False
        return any(prebuilt.belongs_to(file.parent, top) for top in tops)

    def _read(self, file: Path) -> Binary | None:
        self._looked_at.add(file)
        return binary.read_if_sound(file, with_windows=not self._plan.target.platform.has_run_paths)
