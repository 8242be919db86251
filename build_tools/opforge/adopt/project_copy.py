"""Makes the copy of a project that its setup.py runs in, and may change."""

import os
import re
import shlex
import shutil
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.project.globs import is_environment

_LARGE_PARTS_OF_GIT = ("objects", "lfs", "modules")
_GIT = """#!/bin/sh
case " $* " in
  *" submodule "*"update "* | *" submodule "*"init "* | *" submodule "*"sync "*) : >"$0.asked" ;;
  *) exec {git} "$@" ;;
esac
"""


class ProjectCopy:
    def __init__(self, original: Path, tree: Path) -> None:
        self.original, self.folder = original, _copy_project(original, tree)
        self._signatures = self._listing()

    def restore(self) -> dict[str, bytes]:
        """Undo what a run has changed. Returns the files that it wrote."""
        now, before = self._listing(), self._signatures
        changed = sorted(name for name in now | before if now.get(name) != before.get(name))
        plain = (name for name in changed if now.get(name, "").startswith("file"))
        written = {n: (self.folder / n).read_bytes() for n in plain if ".egg-info/" not in n}
        for name in changed:
            files.remove(self.folder / name)
            if before.get(name) == "folder":
                (self.folder / name).mkdir()
            elif name in before:
                shutil.copy2(self.original / name, self.folder / name, follow_symlinks=False)
        self._signatures = self._listing() if changed else now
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


def guard_git(folder: Path, environ: Environ) -> None:
    """Put a git there that leaves submodules alone: it would tie them to the copy for good."""
    if git := process.first_on_path(["git"], environ):
        files.write_if_changed(folder / "git", _GIT.format(git=shlex.quote(git)))
        (folder / "git").chmod(0o755)


def require_submodules(root: Path, folder: Path) -> None:
    """Those that setup.py would have fetched through the git in `folder`."""
    listing = root / ".gitmodules"
    if not ((folder / "git.asked").exists() and listing.is_file() and (root / ".git").exists()):
        return
    paths = re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", listing.read_text(errors="replace"))
    if empty := [path for path in paths if (root / path).is_dir() and not os.listdir(root / path)]:
        raise ConfigError(
            f"setup.py fetches git submodules, and these are not there yet: {', '.join(empty)}",
            fix="run `git submodule update --init --recursive` first",
        )
