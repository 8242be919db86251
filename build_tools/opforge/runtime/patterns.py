"""Lists folders and expands patterns, without following links that loop.

opforge and the freshness check in a user's tree must find the same files, so both use this module.
"""

from __future__ import annotations

import errno
import fnmatch
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

# Python's own functions that copy or remove a tree recurse once or twice for each level.
MAX_FOLDER_DEPTH = 256
# Links that fork and join again double the paths to a folder each time.
MAX_PATHS_TO_A_FOLDER = 10_000


class FolderLimitError(RuntimeError):
    """Its arguments are the problem and the fix."""


class _Folder(NamedTuple):
    path: str
    """As it is spelled from the root: empty, or with a final slash."""
    real: str
    """With links followed, and a final slash."""
    is_link: bool = False


class FileTree:
    """One search below a root. It reads each folder once, however many links lead there."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self._root = os.fspath(root)
        self._listings: dict[str, tuple[list[str], list[_Folder]]] = {}
        self._visits: Counter[str] = Counter()

    def matching(self, pattern: str) -> list[str]:
        """The files that match. As in a shell, no wildcard matches a leading dot."""
        if os.path.isfile(os.path.join(self._root, pattern)):
            return [pattern]
        *steps, last = (f"{pattern}/*" if os.path.basename(pattern) == "**" else pattern).split("/")
        folders = {self._folder("/" if pattern.startswith("/") else "")}
        for step in steps:
            if step not in ("", "."):
                folders = {found for folder in folders for found in self._step(folder, step)}
        return sorted(
            folder.path + name
            for folder in folders
            for name in _named(self._visit(folder)[0], last)
        )

    def files(self, enters: Callable[[str], bool]) -> Iterator[tuple[str, list[str]]]:
        """Each folder's path and files. `enters` decides on the path of each subfolder."""
        for folder in self._descend(self._folder(""), enters):
            yield folder.path, self._list(folder)[0]

    def _step(self, folder: _Folder, step: str) -> list[_Folder]:
        if step == "**":
            return list(self._descend(folder, _is_visible if folder.path else self._is_own))
        if any(letter in step for letter in "*?["):
            inside = self._visit(folder)[1]
            return [_below(folder, item) for item in inside if _named([item.path[:-1]], step)]
        path = f"{folder.path}{step}/"
        return [self._folder(path)] if os.path.isdir(os.path.join(self._root, path)) else []

    def _is_own(self, path: str) -> bool:
        """A leading `**` enters no build folder or Python environment beside the settings."""
        is_top = path.count("/") == 1
        is_foreign = is_top and (path == "build/" or is_environment(f"{self._root}/{path}"))
        return _is_visible(path) and not is_foreign

    def _descend(self, top: _Folder, enters: Callable[[str], bool]) -> Iterator[_Folder]:
        """A link that is part of a loop waits, and is followed only if nothing else leads there."""

        def subfolders(folder: _Folder) -> list[_Folder]:
            inside = (_below(folder, item) for item in self._list(folder)[1])
            return [item for item in inside if not leads_up(folder, item) and enters(item.path)]

        def leads_up(folder: _Folder, item: _Folder) -> bool:
            return folder.real.startswith(item.real) or top.real.startswith(item.real)

        def reachable_from(start: _Folder) -> set[str]:
            if start.real not in reachable:
                found, queue = {start.real}, [start]
                for folder in queue:
                    new = {i.real: i for i in subfolders(folder) if i.real not in found}
                    found.update(new)
                    queue += new.values()
                reachable[start.real] = found
            return reachable[start.real]

        reachable: dict[str, set[str]] = {}
        seen: set[str] = set()
        pending, waiting = [top], deque[_Folder]()
        while pending or waiting:
            if not pending and waiting[0].real in seen:
                waiting.popleft()
                continue
            folder = pending.pop() if pending else waiting.popleft()
            self._visit(folder)
            seen.add(folder.real)
            yield folder
            for item in subfolders(folder):
                loops = item.is_link and folder.real in reachable_from(item)
                (waiting if loops else pending).append(item)

    def _folder(self, path: str) -> _Folder:
        return _Folder(path, _real(os.path.join(self._root, path)))

    def _visit(self, folder: _Folder) -> tuple[list[str], list[_Folder]]:
        self._visits[folder.real] += 1
        if self._visits[folder.real] > MAX_PATHS_TO_A_FOLDER:
            raise FolderLimitError(
                f"links lead to {folder.real} along more than the limit of "
                f"{MAX_PATHS_TO_A_FOLDER} paths",
                f"remove some of the links in {os.path.join(self._root, folder.path)}",
            )
        if folder.path.count("/") > MAX_FOLDER_DEPTH:
            raise self._too_deep(folder, f"{MAX_FOLDER_DEPTH} levels")
        return self._list(folder)

    def _list(self, folder: _Folder) -> tuple[list[str], list[_Folder]]:
        """Its files and its folders. One that is missing or may not be read has none."""
        if folder.real not in self._listings:
            try:
                self._listings[folder.real] = _scan(folder.real)
            except OSError as problem:
                if problem.errno == errno.ENAMETOOLONG:
                    raise self._too_deep(folder, "a path's length") from None
                self._listings[folder.real] = [], []
        return self._listings[folder.real]

    def _too_deep(self, folder: _Folder, limit: str) -> FolderLimitError:
        return FolderLimitError(
            f"the folders in {os.path.join(self._root, folder.path[:80])}... "
            f"nest deeper than the limit of {limit}",
            "flatten them, or move them elsewhere",
        )


def is_environment(folder: str | os.PathLike[str]) -> bool:
    return any(os.path.exists(f"{folder}/{marker}") for marker in ("pyvenv.cfg", "conda-meta"))


def _scan(real: str) -> tuple[list[str], list[_Folder]]:
    files, folders = [], []
    with os.scandir(real) as entries:
        for entry in entries:
            try:
                is_folder = entry.is_dir()
            except OSError as problem:
                if problem.errno == errno.ELOOP:  # a link that leads only to itself
                    continue
                is_folder = False
            if not is_folder:
                files.append(entry.name)
            elif entry.is_symlink():
                folders.append(_Folder(f"{entry.name}/", _real(entry.path), is_link=True))
            else:
                folders.append(_Folder(f"{entry.name}/", f"{entry.path}/"))
    return files, sorted(folders)


def _real(path: str) -> str:
    return os.path.join(os.path.realpath(path), "")


def _below(parent: _Folder, item: _Folder) -> _Folder:
    return _Folder(parent.path + item.path, item.real, item.is_link)


def _named(names: list[str], pattern: str) -> list[str]:
    found = fnmatch.filter(names, pattern)
    return found if pattern.startswith(".") else [name for name in found if name[0] != "."]


def _is_visible(path: str) -> bool:
    return not os.path.basename(path[:-1]).startswith(".")
