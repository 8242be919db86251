"""Removes what the tool made and, on request, what git ignores."""

import functools
import re
from contextlib import suppress
from pathlib import Path

from opforge.base import files, git, log
from opforge.base.errors import ConfigError
from opforge.package import editable as link
from opforge.package.placement import Placement
from opforge.project import Project
from opforge.project.globs import is_environment
from opforge.toolchain import environments

KEEP_MARKER = "# BEGIN NOT-CLEAN-FILES"


def clean(project: Project, *, ignored: bool, dry_run: bool) -> int:
    """Returns how many things were, or would be, removed."""
    placement = Placement(project)
    tracked = {project.root / name for name in git.list_files(project.root, "--cached") or ()}
    placed = [path for path in sorted(placement.paths - tracked) if placement.is_removable(path)]
    caches = _caches(project)
    ours = {*placed, project.build_root, project.state_root, *caches}
    others = (
        [p for p in _ignored(project.root) if ours.isdisjoint((p, *p.parents))] if ignored else []
    )
    pythons = link.linked_pythons(project)
    verb = "would remove" if dry_run else "remove"
    for python in pythons:
        log.say(f"  {verb} {project.name} from {python}")
    for path in (*placed, *caches, *others):
        log.say(f"  {verb} {path.relative_to(project.root)}")
    if not dry_run:
        for python in pythons:
            link.uninstall(project, python)
        placement.remove(placed)
        for path in (*caches, *others, project.state_root):
            files.remove(path)
            _remove_empty_parents(path, project.root)
    return len(pythons) + len(placed) + len(caches) + len(others)


def _caches(project: Project) -> list[Path]:
    """The tool's own environment stays: it is large to fetch, and may be in use."""
    commands = project.compile_commands  # a CMake build of the user's writes the same file
    is_ours = commands.is_file() and b"runtime/library.cpp" in commands.read_bytes()
    found = [commands] if is_ours else []
    if not project.build_root.is_dir():
        return found
    own = environments.own_environment(project)
    if not own.exists() or project.build_root.is_symlink():  # what a link leads to is not ours
        return [*found, project.build_root]
    kept = (own.name, ".gitignore")
    return found + sorted(path for path in project.build_root.iterdir() if path.name not in kept)


def _ignored(root: Path) -> list[Path]:
    from pathspec import GitIgnoreSpec

    names = git.list_files(root, "--others", "--ignored", "--exclude-standard")
    top = git.top_level(root)
    if names is None or top is None:
        raise ConfigError(f"{root} is in no git repository", fix="leave out --ignored")
    if not git.list_files(root, "--cached"):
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


def _remove_empty_parents(path: Path, root: Path) -> None:
    with suppress(OSError):  # the first folder that is not empty ends it
        for folder in path.relative_to(root).parents[:-1]:
            (root / folder).rmdir()
