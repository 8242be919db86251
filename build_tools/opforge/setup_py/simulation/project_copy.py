"""Makes the copy of a project that its setup.py runs in, and may change."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from opforge.base import files
from opforge.project.globs import is_environment

_LARGE_PARTS_OF_GIT = ("objects", "lfs", "modules")


class ProjectCopy:
    def __init__(self, original: Path, tree: Path) -> None:
        self.original, self.tree, self.folder = original, tree, _copy_project(original, tree)
        self.signatures = self._listing()

    @property
    def empty_submodules(self) -> list[str]:
        root, listing = self.original, self.original / ".gitmodules"
        text = listing.read_text(errors="replace") if listing.is_file() else ""
        paths = re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", text) if (root / ".git").exists() else []
        return [path for path in paths if (root / path).is_dir() and not os.listdir(root / path)]

    def with_original_paths(self, text: str) -> str:
        """What lies around the copy is named by way of the project, since it moves with that."""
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
            elif name in before:
                shutil.copy2(self.original / name, self.folder / name, follow_symlinks=False)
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


def _copy_project(root: Path, tree: Path) -> Path:
    """The copy lies among links to the project's surroundings, so that `../README.md` exists."""
    for folder in reversed(root.parents):
        mirror = tree / folder.relative_to("/")
        mirror.mkdir(exist_ok=True)
        for entry in os.listdir(folder) if os.access(folder, os.R_OK) else ():
            if not root.is_relative_to(folder / entry):
                (mirror / entry).symlink_to(folder / entry)

    def is_left_out(path: Path) -> bool:
        is_output = path in (root / "build", root / "dist") or path.name in (".git", ".nox", ".tox")
        is_file = path.is_file() or path.is_dir()
        is_unusable = not (path.is_symlink() or (is_file and os.access(path, os.R_OK)))
        return is_output or is_unusable or is_environment(path) or tree.is_relative_to(path)

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if is_left_out(Path(folder, name))]

    copy = tree / root.relative_to("/")
    shutil.copytree(root, copy, symlinks=True, ignore=left_out)
    _copy_repository(root / ".git", copy / ".git")
    return copy


def _copy_repository(original: Path, copy: Path) -> None:
    """Many ask git for their version. The index, references and settings are the copy's own."""
    if original.is_file():
        shutil.copyfile(original, copy)
    elif original.is_dir():
        copy.mkdir()
        for entry in original.iterdir():
            if entry.name in _LARGE_PARTS_OF_GIT:
                (copy / entry.name).symlink_to(entry)
            elif entry.is_file():
                shutil.copy2(entry, copy)
            elif entry.name in ("refs", "reftable", "info"):
                shutil.copytree(entry, copy / entry.name)
