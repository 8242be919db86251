"""Gives a project's copy a git repository of its own, since many ask git for their version."""

import shutil
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.git import Git

_LARGE_PARTS = ("objects", "lfs", "modules")
_NAMES_IN_A_COMMAND = 500


def make(project: Path, folder: Path, links: list[str], environ: Environ) -> None:
    """`links` are the names in `folder` that lead to the project, which git is not to mind."""
    original, copy = project / ".git", folder / ".git"
    if original.is_dir():
        _copy(original, copy)
    elif original.is_file():
        own = project / original.read_text().removeprefix("gitdir:").strip()
        if (own / "commondir").is_file():  # a worktree, which has its own HEAD and index
            _copy(own / (own / "commondir").read_text().strip(), copy)
            _copy(own, copy)
            with open(copy / "config", "a") as settings:
                settings.write("\n[core]\nbare = false\n")
        else:  # a submodule, whose git looks at the project itself
            shutil.copyfile(original, copy)
    if links and copy.is_dir():
        _hide_links(project, folder, {*links}, environ)


def _copy(original: Path, copy: Path) -> None:
    copy.mkdir(exist_ok=True)
    for entry in original.iterdir():
        if entry.name in _LARGE_PARTS:
            files.remove(copy / entry.name)
            (copy / entry.name).symlink_to(entry)
        elif entry.is_file() and entry.name != "commondir":
            shutil.copy2(entry, copy)
        elif entry.name in ("refs", "reftable", "info"):
            shutil.copytree(entry, copy / entry.name, dirs_exist_ok=True)


def _hide_links(project: Path, folder: Path, links: set[str], environ: Environ) -> None:
    """They would make the tree dirty, and so change a version that git describes."""
    (folder / ".git/info").mkdir(exist_ok=True)
    with open(folder / ".git/info/exclude", "a", errors="surrogateescape") as patterns:
        patterns.writelines(f"\n/{name}" for name in links if (project / name).is_dir())
    git = Git(project, environ)
    unchanged = {*(git.list_files() or ())} - {*(git.list_files("--modified") or ())}
    names = [name for name in unchanged if links & {name, *map(str, Path(name).parents)}]
    command = ["git", "--git-dir=.git", "update-index", "--skip-worktree", "--"]
    for start in range(0, len(names), _NAMES_IN_A_COMMAND):
        part = names[start : start + _NAMES_IN_A_COMMAND]
        process.attempt([*command, *part], cwd=folder, env=environ)
