"""Finds what `clean` may remove besides the placed files: caches, and what git ignores."""

import functools
import re
from pathlib import Path

from opforge.base import banners, ownership
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.base.git import Git
from opforge.project.globs import is_environment
from opforge.project.model import Project
from opforge.toolchain.target_choice import own_environment

KEEP_MARKER = b"# BEGIN NOT-CLEAN-FILES"

# What opforge makes in the build root: a pattern for its name, and the files that show it is ours.
_MADE_BY_US = {
    banners.BUILD_FOLDER_NAME: ("launcher.sh", "lib/python*/site-packages/opforge-target.pth"),
    "release": (".lock",),
    "precompiled": ("lock",),
    "idle": ("note",),
    "probes": ("[0-9a-f]" * 16,),
    "shown": ("plan",),
    "timings": ("index.html",),
    "isolated": ("lock",),
}


def caches(project: Project) -> list[Path]:
    """The tool's own environment stays: it is large to fetch, and may be in use."""
    found = [project.compile_commands] if ownership.is_ours(project.compile_commands) else []
    folder, own = project.build_root, own_environment(project).folder
    if not folder.is_dir():
        return found
    if project.real_build_root != folder:  # the user may keep other things where their link leads
        ours = sorted(filter(_is_our_cache, folder.iterdir()))
        rest = [path for path in folder.iterdir() if path not in ours]
        is_last = rest == [folder / ".gitignore"] and rest[0].read_bytes() == b"*\n"
        return found + ours + (rest if is_last else [])
    if not own.exists():
        return [*found, folder]
    return found + sorted(p for p in folder.iterdir() if p.name not in (own.name, ".gitignore"))


def state(project: Project) -> list[Path]:
    """In the user's cache, the list of what a build read stays for the next `clean --ignored`."""
    folder = project.state_root
    if folder.is_symlink() or project.stand_in:
        return [folder / name for name in ("placed.json", "linked.json", "lock")]
    return [folder] if folder.is_dir() else []


def _is_our_cache(path: Path) -> bool:
    if path.name == "probes.json":
        return (
            path.is_file() and re.match(rb'{"version": \d+, "state"', path.read_bytes()) is not None
        )
    signs = [s for name, its in _MADE_BY_US.items() if re.fullmatch(name, path.name) for s in its]
    return not path.is_symlink() and any(any(path.glob(sign)) for sign in signs)


def ignored_files(root: Path, environ: Environ) -> list[Path]:
    git = Git(root, environ)
    names = git.list_files("--others", "--ignored", "--exclude-standard")
    top = git.top_level()
    if names is None or top is None:
        raise ConfigError(f"{root} is in no git repository", fix="leave out --ignored")
    if not git.list_files("--cached"):
        raise ConfigError(
            f"git tracks no file in {root}, so its sources may count as ignored",
            fix="commit the project first, or leave out --ignored",
        )

    @functools.cache
    def protected_in(folder: Path) -> set[Path]:
        return _protected(folder / ".gitignore", root, environ)

    @functools.cache
    def is_off_limits(folder: Path) -> bool:
        is_bare = (folder / "HEAD").is_file() and (folder / "objects").is_dir()
        return is_environment(folder) or is_bare or (folder != top and (folder / ".git").exists())

    def is_kept(path: Path) -> bool:
        folders = path.parents[: len(path.parts) - len(top.parts)]
        if path.is_dir() and (not path.is_symlink() or is_environment(path)):
            return True  # git lists a folder only when it is another repository
        return any(is_off_limits(f) or path in protected_in(f) for f in reversed(folders))

    return [root / name for name in names if not is_kept(root / name)]


def _protected(gitignore: Path, root: Path, environ: Environ) -> set[Path]:
    """The files in `root` that git would ignore by the lines below the marker alone."""
    text = gitignore.read_bytes() if gitignore.is_file() else b""
    if KEEP_MARKER not in text:
        return set()
    patterns = text.partition(KEEP_MARKER)[2].partition(b"\n")[2]
    for line in patterns.splitlines():
        if not line.startswith(b"#") and (len(line) - len(line.rstrip(b"\\"))) % 2:
            raise ConfigError(
                f"{gitignore}: {line.decode(errors='replace')} protects nothing",
                fix="remove the backslash at its end",
            )
    folder = gitignore.parent if gitignore.is_relative_to(root) else root
    names = Git(folder, environ).matching(patterns, gitignore.parent)
    if names is None:
        raise ConfigError(f"git cannot say what {gitignore} protects", fix="leave out --ignored")
    return {gitignore, *(folder / name for name in names)}
