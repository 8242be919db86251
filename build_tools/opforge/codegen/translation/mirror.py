"""Decides which files get a translated copy and where, and points the recipes at the copies."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from opforge.base.errors import ConfigError
from opforge.codegen.edges import Edge
from opforge.codegen.translation import BUILD, FOLDER, PROJECT
from opforge.codegen.translation.reach import Reach
from opforge.cxx.command import SEARCH_OPTIONS, arguments
from opforge.plan.model import EXTERNAL_FOLDER, BuildPlan, FileGroup, Recipe
from opforge.toolchain.accelerators import hipify
from opforge.toolchain.accelerators.interface import Toolkit

LIST = "translation.json"
"""In the build folder. It tells the step what to write."""

_FILE_OPTIONS = ("-include", "-imacros")

_Part = TypeVar("_Part", Recipe, FileGroup)


class Mirror:
    def __init__(self, plan: BuildPlan, toolkit: Toolkit, own_headers: Path) -> None:
        """`own_headers` is the include folder of the tool's own, such as <opforge/kernel.h>."""
        self._plan, self._toolkit = plan, toolkit
        self._root, self._build = str(plan.project.root), str(plan.build_dir)
        self._reach, self._own_headers = Reach(plan.project, plan.build_dir), str(own_headers)
        # Generated code includes these too, and may not exist yet.
        self._files = {*map(str, own_headers.glob("opforge/*.h"))}
        self._folders = {self._own_headers}
        for recipe in (*(i.recipe for i in plan.libraries), *(i.recipe for i in plan.tests)):
            if recipe.accelerator:
                self._follow((*recipe.sources, *recipe.isa_sources), recipe, recipe.include_dirs)
                for group in recipe.groups:
                    self._follow(group.sources, group, (*group.include_dirs, *recipe.include_dirs))
        ways = [self._from_root(path) for path in (*self._files, *self._folders)]
        ways += [os.path.join(self._from_root(at), name) for at, name in self._reach.lookups]
        depth = max(os.path.normpath(way).split("/").count("..") for way in ways)
        self._top = os.path.join(FOLDER, *[PROJECT] * (depth + 1))
        self._copies = self._plan_copies()

    def plan(self) -> BuildPlan:
        """The plan, with recipes that compile the copies."""
        plan = self._plan
        return plan._replace(
            libraries=tuple(i._replace(recipe=self._recipe(i.recipe)) for i in plan.libraries),
            tests=tuple(test._replace(recipe=self._recipe(test.recipe)) for test in plan.tests),
        )

    def edge(self) -> Edge:
        step = Path(__file__).with_name("step.py")
        tools = [*hipify.files(self._plan.target.torch.folder), step]
        return Edge(
            name="hipify",
            module="opforge.codegen.translation.step",
            arguments=[LIST, *map(str, tools)],
            inputs=[*map(Path, sorted(self._files)), self._plan.build_dir / LIST, *tools],
            shipped={},
            private=tuple(self._copies),
        )

    def listing(self) -> bytes:
        # To pass through a folder on the way to `..`, a compiler needs it to exist.
        passed = (f"{self._place(at)}/{name}" for at, name in self._reach.lookups if ".." in name)
        folders = {*map(self._place, self._folders), *map(os.path.dirname, passed)}
        content = {
            "torch": self._plan.target.torch.folder,
            "folders": sorted(folders),
            "copies": self._copies,
        }
        return json.dumps(content, indent=1).encode()

    def _follow(
        self, sources: Iterable[str], part: Recipe | FileGroup, include_dirs: Iterable[str]
    ) -> None:
        reach, searched, forced = self._reach, [*include_dirs], list[str]()

        def note(option: str, path: str) -> str:
            (forced if option in _FILE_OPTIONS else searched).append(path)
            return path

        for words in part.compile_options.values():
            _with_paths_changed(words, note)
        folders = [*dict.fromkeys(filter(None, map(self._own_folder, searched))), self._own_headers]
        self._folders.update(folders)
        first = [file for name in forced for file in reach.found_by_name(name, folders)]
        first += filter(None, map(self._own_file, forced))
        for source in sources:
            file = reach.file(os.path.join(self._root, source))
            self._files |= reach.from_files([file, *first], folders)

    def _plan_copies(self) -> dict[str, dict[str, Any]]:
        copies: dict[str, dict[str, Any]] = {}
        for file in sorted(self._files):
            copies[self._place(file)] = {"original": os.path.relpath(file, self._build)}
        # A link gives a file a second name. A second copy would get past `#pragma once`.
        for (folder, name), file in sorted(self._reach.lookups.items()):
            place, real = os.path.normpath(f"{self._place(folder)}/{name}"), self._place(file)
            pointer = {"same_as": os.path.relpath(real, os.path.dirname(place))}
            if place != real and copies.setdefault(place, pointer) != pointer:
                raise ConfigError(
                    f'"{name}" in {folder} leads through a link, and then back out of it',
                    f"hipify's copies could not tell it from the "
                    f"file {os.path.normpath(os.path.join(folder, name))}",
                    fix=f"include {file} by a path without the link",
                )
        return copies

    def _recipe(self, recipe: Recipe) -> Recipe:
        if recipe.accelerator is None:
            return recipe
        groups = tuple(self._part(group, recipe.include_dirs) for group in recipe.groups)
        changed = self._part(recipe, ())
        return changed._replace(
            isa_sources=self._sources(recipe.isa_sources),
            include_dirs=(*changed.include_dirs, self._absolute(self._own_headers)),
            groups=groups,
        )

    def _part(self, part: _Part, inherited_dirs: Sequence[str]) -> _Part:
        def copy_of(option: str, path: str) -> str:
            own = self._own_file(path) if option in _FILE_OPTIONS else self._own_folder(path)
            return self._absolute(own) if own else path

        # The originals come last, for what only a library's header asks for.
        own = filter(self._own_folder, (*part.include_dirs, *inherited_dirs))
        originals = [f"-idirafter{os.path.join(self._root, folder)}" for folder in own]
        options: dict[str, list[str]] = {}
        for language, words in part.compile_options.items():
            options[language] = _with_paths_changed(words, copy_of) + originals
        return part._replace(
            sources=self._sources(part.sources),
            include_dirs=tuple(copy_of("-I", folder) for folder in part.include_dirs),
            compile_options=options,
        )

    def _sources(self, paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(self._absolute(self._reach.file(os.path.join(self._root, p))) for p in paths)

    def _own_folder(self, path: str) -> str | None:
        whole = os.path.join(self._root, path)
        return self._reach.folder(whole) if self._is_own(path) and os.path.isdir(whole) else None

    def _own_file(self, path: str) -> str | None:
        whole = os.path.join(self._root, path)
        return self._reach.file(whole) if self._is_own(path) and os.path.isfile(whole) else None

    def _is_own(self, path: str) -> bool:
        """As in torch's builder, the headers of the system and of packages stay as they are."""
        generated = (f"{self._build}/{EXTERNAL_FOLDER}/{name}/" for name in self._plan.generators)
        if f"{path}/".startswith(f"{self._build}/"):
            return f"{path}/".startswith(tuple(generated))
        is_near = not os.path.isabs(path) or f"{path}/".startswith(f"{self._root}/")
        is_installed = "-packages/" in path or path.startswith(f"{self._toolkit.folder}/include")
        return is_near and not is_installed

    def _from_root(self, path: str) -> str:
        if f"{path}/".startswith(f"{self._build}/"):
            return BUILD + path.removeprefix(self._build)
        return os.path.relpath(path, self._root)

    def _place(self, path: str) -> str:
        """Of its copy, relative to the build folder."""
        return os.path.normpath(os.path.join(self._top, self._from_root(path)))

    def _absolute(self, path: str) -> str:
        return f"{self._build}/{self._place(path)}"


def _with_paths_changed(words: Sequence[str], change: Callable[[str, str], str]) -> list[str]:
    """`change` gets each option that names a header or a folder of them, and that name."""

    return [
        word
        for item in arguments(words)
        for word in (
            (item.name, change(item.name, item.value))
            if item.name in (*SEARCH_OPTIONS, *_FILE_OPTIONS)
            else item.words
        )
    ]
