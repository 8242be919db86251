"""Finds a project's files, in the same order everywhere."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from opforge.base.errors import ConfigError

SOURCE_SUFFIXES = (".cpp", ".cc", ".cxx", ".c", ".cu")


def expand(root: Path, patterns: tuple[str, ...], where: str, skip: str) -> tuple[str, ...]:
    """The sources that match. A pattern that starts with `!` takes matches away again."""
    found: set[str] = set()
    for pattern in patterns:
        matches = _match(root, pattern.removeprefix("!"), skip)
        if pattern.startswith("!"):
            found -= matches
            continue
        sources = {match for match in matches if match.endswith(SOURCE_SUFFIXES)}
        if not sources:
            raise ConfigError(
                f"{where}: '{pattern}' matches no source file",
                f"looked in: {root}, for {' '.join(SOURCE_SUFFIXES)}",
                fix="correct or remove the pattern; `dir/**/*.cpp` includes subfolders",
            )
        found |= sources
    if patterns and not found:
        raise ConfigError(f"{where}: the `!` patterns leave no source file", fix="narrow them")
    return tuple(sorted(found))


def _match(root: Path, pattern: str, skip: str) -> set[str]:
    if os.path.isfile(root / pattern):
        paths = [pattern]
    else:
        parts = narrowed(root, pattern)
        paths = [path for part in parts for path in glob.glob(part, root_dir=root, recursive=True)]
    return {path for path in map(os.path.normpath, paths) if not path.startswith(f"{skip}/")}


def narrowed(root: Path, pattern: str) -> list[str]:
    """Patterns that stand for this one, except that a leading `**` enters no build or venv."""
    anywhere = os.path.normpath(pattern)
    if not anywhere.startswith("**/"):
        return [pattern]
    folders = sorted(glob.glob("*/", root_dir=root))
    own = [folder for folder in folders if folder != "build/" and not is_environment(root / folder)]
    return [anywhere.removeprefix("**/"), *(glob.escape(folder) + anywhere for folder in own)]


def is_environment(folder: str | Path) -> bool:
    return any(os.path.exists(f"{folder}/{marker}") for marker in ("pyvenv.cfg", "conda-meta"))


def walk(folder: Path, skip: Iterable[Path] = (), *, hidden: bool = False) -> list[str]:
    """The files below a folder, relative to it, less bytecode and environments."""
    skipped = {str(path) for path in skip}
    found: list[str] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        if not hidden:
            folders[:], names[:] = ([n for n in group if n[0] != "."] for group in (folders, names))
        folders[:] = [name for name in folders if _is_worth_entering(parent, name, skipped)]
        prefix = f"{parent}/"[len(str(folder)) + 1 :]
        found += [prefix + name for name in names]
    return sorted(found)


def _is_worth_entering(parent: str, name: str, skipped: set[str]) -> bool:
    path = f"{parent}/{name}"
    if name == "__pycache__" or path in skipped or is_environment(path):
        return False
    loops = os.path.islink(path) and Path(parent).resolve().is_relative_to(Path(path).resolve())
    return not loops
