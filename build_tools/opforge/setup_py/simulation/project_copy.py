"""Makes the copy of a project that its setup.py runs in, and may change. Large data is linked."""

import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse
from pathlib import Path
from typing import Any

from opforge.base import files
from opforge.base.context import Environ
from opforge.project.globs import HEADER_SUFFIXES, SOURCE_SUFFIXES, is_environment
from opforge.setup_py.simulation import repository_copy

_CODE = (".py", ".pyx", ".pxd", *SOURCE_SUFFIXES, *HEADER_SUFFIXES)
_LARGEST_DATA, _MOST_DATA = 1 << 20, 8 << 20  # the bytes that are copied, of one file and of all
_MOST_LINKS = 1000


def with_each_text(value: Any, change: Callable[[str], str]) -> Any:
    """`value` is text or JSON. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: with_each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class ProjectCopy:
    def __init__(self, original: Path, tree: Path, environ: Environ) -> None:
        self.original, self.tree, self.folder = original, tree, tree / original.relative_to("/")
        surroundings, links = [*self._link_surroundings()], [*self._copy_or_link()]
        self.writable = surroundings if links else ["/"]
        """The folders that programs may write to, without reaching the project through a link."""
        repository_copy.make(original, self.folder, links, environ)
        self.signatures = self._listing()

    def with_original_paths(self, value: Any) -> Any:
        """For text or JSON. What lies around the copy is named by way of the project."""
        return with_each_text(value, self._original_text)

    def _original_text(self, text: str) -> str:
        if str(self.tree) not in text:
            return text
        text = text.replace(str(self.folder), str(self.original))
        for depth, folder in enumerate(self.folder.parents[: len(self.original.parents)], 1):
            text = text.replace(f"{folder}/", f"{self.original}{'/..' * depth}/")
        return text

    def without_new_links(self, path: str) -> str:
        """A link that setup.py makes for the build is not in the project."""
        name = os.path.relpath(self.folder / path, self.folder)
        real = self.with_original_paths(os.path.realpath(self.folder / path))
        is_new = not os.path.lexists(self.original / name)
        target = os.path.relpath(real, self.original)
        return target if is_new and not target.startswith("../") else name

    def outside(self, paths: Iterable[str]) -> Iterator[str]:
        """Those that are neither in the project or the scratch folder, nor on the way there."""
        own = (self.original, self.tree.parent)
        for path in map(Path, map(os.path.normpath, filter(os.path.isabs, paths))):
            if not any(path.is_relative_to(top) or top.is_relative_to(path) for top in own):
                yield str(path)

    def restore(self) -> dict[str, bytes]:
        """Undoes what a run has changed. Returns the files that it wrote."""
        now, before = self._listing(), self.signatures
        changed = sorted(name for name in now | before if now.get(name) != before.get(name))
        plain = (name for name in changed if now.get(name, "").startswith("file"))
        written = {n: (self.folder / n).read_bytes() for n in plain if ".egg-info/" not in n}
        for name in changed:
            files.remove(self.folder / name)
            if before.get(name) == "folder":
                (self.folder / name).mkdir()
            elif before.get(name, "").startswith("link "):
                (self.folder / name).symlink_to(before[name].removeprefix("link "))
            elif name in before:
                shutil.copy2(self.original / name, self.folder / name)
        self.signatures = self._listing() if changed else now
        return written

    def _listing(self) -> dict[str, str]:
        found, waiting = {}, [""]
        while waiting:
            prefix = waiting.pop()
            for entry in os.scandir(self.folder / prefix):
                name = prefix + entry.name
                if entry.is_symlink():
                    found[name] = f"link {os.readlink(entry)}"
                elif entry.is_file():
                    found[name] = f"file {files.signature(entry.path)}"
                elif entry.is_dir() and name != ".git":
                    found[name] = "folder"
                    waiting.append(f"{name}/")
        return found

    def _link_surroundings(self) -> Iterator[str]:
        """So that `../README.md` exists. Yields what it links."""
        for folder in reversed(self.original.parents):
            mirror = self.tree / folder.relative_to("/")
            mirror.mkdir()
            for entry in os.listdir(folder) if os.access(folder, os.R_OK) else ():
                if not self.original.is_relative_to(folder / entry):
                    (mirror / entry).symlink_to(folder / entry)
                    yield str(folder / entry)

    def _copy_or_link(self) -> Iterator[str]:
        """Copies the code, and small data from the top down. Yields the names that it links."""
        waiting, room = deque([(self.original, False)]), _MOST_DATA
        self.folder.mkdir()
        while waiting:
            folder, is_in_package = waiting.popleft()
            # A search for package data need not follow a link to a folder.
            is_in_package = is_in_package or (folder / "__init__.py").exists()
            for path in filterfalse(self._is_left_out, sorted(folder.iterdir())):
                name, size = str(path.relative_to(self.original)), path.lstat().st_size
                is_code = path.is_symlink() or (name.endswith(_CODE) and path.is_file())
                if is_code or (path.is_file() and size <= min(room, _LARGEST_DATA)):
                    shutil.copy2(path, self.folder / name, follow_symlinks=False)
                    room -= 0 if is_code else size
                elif path.is_dir() and (is_in_package or not _is_data_set(path)):
                    (self.folder / name).mkdir()
                    waiting.append((path, is_in_package))
                else:
                    (self.folder / name).symlink_to(path)
                    yield name

    def _is_left_out(self, path: Path) -> bool:
        is_output = path.parent == self.original and path.name in ("build", "dist")
        is_usable = (path.is_file() or path.is_dir()) and os.access(path, os.R_OK)
        is_foreign = path.name in (".git", ".nox", ".tox") or is_environment(path)
        is_scratch = self.tree.is_relative_to(path)
        return is_output or is_foreign or is_scratch or not (is_usable or path.is_symlink())


def _is_data_set(folder: Path) -> bool:
    """Whether it has no code, and too many files to link one by one."""
    count = 0
    for _, _, names in os.walk(folder):
        if any(name.endswith(_CODE) for name in names):
            return False
        count += len(names)
    return count > _MOST_LINKS
