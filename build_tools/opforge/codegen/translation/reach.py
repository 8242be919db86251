"""Finds the files of a project that some sources may include, without preprocessing."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opforge.cxx import includes
from opforge.project.globs import walk
from opforge.project.model import Project

_CODE = re.compile(r"(?i).*\.(h|h[hp]|h[px+]{2}|cuh?|hip|def|in[cl]|[it]pp|tcc|txx)")


class Lookup(NamedTuple):
    """A compiler finds a file under this name in this folder."""

    folder: str
    name: str


class Reach:
    """Files are named by the real path of their folder, so that each has one name."""

    def __init__(self, project: Project, build_dir: Path) -> None:
        self._project, self._build = project, f"{build_dir}/"
        self._named_in: dict[str, set[includes.Include]] = {}
        self.lookups: dict[Lookup, str] = {}
        """All that have found a file, with that file."""

    def folder(self, path: str) -> str:
        """The links of a build folder stay, as they hide where the target is."""
        is_built = path.startswith(self._build)
        return os.path.normpath(path) if is_built else os.path.realpath(path)

    def file(self, path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(self.folder(folder), name)

    def found_by_name(self, name: str, folders: Iterable[str]) -> Iterator[str]:
        """Not only the first, since #include_next reads on, and so may another library's search."""
        for folder in () if os.path.isabs(name) else folders:
            lookup, path = Lookup(folder, name), os.path.join(folder, name)
            if lookup not in self.lookups and os.path.isfile(path):
                self.lookups[lookup] = self.file(path)
            if lookup in self.lookups:
                yield self.lookups[lookup]

    def from_files(self, files: Iterable[str], folders: Sequence[str]) -> set[str]:
        """These files, and all that they may include when `folders` are searched."""
        reached, waiting = set(), [*files]
        while waiting:
            if (file := waiting.pop()) not in reached:
                reached.add(file)
                waiting += self._included_by(file, folders)
        return reached

    def _included_by(self, file: str, folders: Sequence[str]) -> Iterator[str]:
        if file not in self._named_in:
            text = includes.read(file)
            self._named_in[file] = {*includes.included_by(text), *includes.asked_by(text)}
        nearby = (os.path.dirname(file), *folders)
        for name, is_quoted in self._named_in[file]:
            if name:
                yield from self.found_by_name(name, nearby if is_quoted else folders)
            else:  # a macro supplies the name, so it can be any
                yield from (found for folder in nearby for found in self._code_below(folder))

    def _code_below(self, folder: str) -> Iterator[str]:
        for name in walk(Path(folder), [self._project.build_root, self._project.real_build_root]):
            if _CODE.fullmatch(name):
                yield from self.found_by_name(name, [folder])
