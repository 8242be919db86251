"""Finds what `clean` may remove besides the placed files: caches, and what git ignores."""

import functools
import re
from contextlib import suppress
from pathlib import Path

from opforge.base.errors import ConfigError
from opforge.base.git import Git
from opforge.project.globs import is_environment
from opforge.project.model import Project
from opforge.toolchain.target_choice import own_environment

KEEP_MARKER = "# BEGIN NOT-CLEAN-FILES"


def caches(project: Project) -> list[Path]:
    """The tool's own environment stays: it is large to fetch, and may be in use."""
    commands = project.compile_commands  # a CMake build of the user's writes the same file
    is_ours = commands.is_file() and b"runtime/library.cpp" in commands.read_bytes()
    found = [commands] if is_ours else []
    if not project.build_root.is_dir():
        return found
    own = own_environment(project).folder
    if not own.exists() or project.build_root.is_symlink():  # what a link leads to is not ours
        return [*found, project.build_root]
    kept = (own.name, ".gitignore")
    return found + sorted(path for path in project.build_root.iterdir() if path.name not in kept)


def ignored_files(root: Path, git: Git) -> list[Path]:
    from pathspec import GitIgnoreSpec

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
    def protected_in(folder: Path) -> GitIgnoreSpec:
        file = folder / ".gitignore"
        text = file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
        try:
            return GitIgnoreSpec.from_lines(text.partition(KEEP_MARKER)[2].splitlines()[1:])
        except (ValueError, re.error) as problem:
            raise ConfigError(f"{file}: {problem}", fix="correct that pattern") from None

    @functools.cache
    def is_off_limits(folder: Path) -> bool:
        is_bare = (folder / "HEAD").is_file() and (folder / "objects").is_dir()
        return is_environment(folder) or is_bare or (folder != top and (folder / ".git").exists())

    def is_kept(path: Path) -> bool:
        folders = [folder for folder in path.parents if folder.is_relative_to(top)]
        if path.is_dir() and (not path.is_symlink() or is_environment(path)):
            return True  # git lists a folder only when it is another repository
        return any(
            is_off_limits(folder) or protected_in(folder).match_file(path.relative_to(folder))
            for folder in folders
        )

    return [root / name for name in names if not is_kept(root / name)]


def remove_empty_parents(path: Path, root: Path) -> None:
    with suppress(OSError):  # the first folder that is not empty ends it
        for folder in path.relative_to(root).parents[:-1]:
            (root / folder).rmdir()
