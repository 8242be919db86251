"""Tells a project's own shared libraries from those that are installed on the machine."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from opforge.project.globs import is_environment

_LIBRARY = re.compile(r".+\.(so(\.[^/]+)?|dll|pyd)")


def is_library(path: str) -> bool:
    return bool(_LIBRARY.fullmatch(os.path.basename(path)))


def stem_of(word: str) -> str | None:
    """How the file name starts of the shared library that this link flag may name."""
    if word.startswith("-l"):
        return word[3:] if word.startswith("-l:") else f"lib{word[2:]}.so"
    return os.path.basename(word) if is_library(word) and not word.startswith("-") else None


def holds_stubs(folder: Path) -> bool:
    """Whether its name says that it has stand-ins for system libraries, for the linker alone."""
    return folder.name in ("stub", "stubs")


def belongs_to(folder: Path, top: Path) -> bool:
    """Whether `folder` lies in `top`, and not in an environment that someone keeps there."""
    folder, top = Path(os.path.realpath(folder)), Path(os.path.realpath(top))
    return folder.is_relative_to(top) and not _is_installed(folder, top)


def library_folders(root: Path, words: Sequence[str]) -> list[Path]:
    """The project's folders from which these link flags may take a shared library.

    A path that is written relative to the project counts even if it leads out of it.
    """
    searched = [word[2:] for word in words if word.startswith("-L") and word != "-L"]
    searched += [word for before, word in pairwise(words) if before == "-L"]
    exact = {word.removeprefix("-l:") for word in words if word.startswith("-l:")}
    named = [name for name in searched if _is_own(root, name) and _has_library(root / name, exact)]
    beside = (os.path.dirname(word) for word in words if is_library_file(root, word))
    named += [name for name in beside if _is_own(root, name)]
    return list(dict.fromkeys(Path(os.path.normpath(root / name)) for name in named))


def is_library_file(root: Path, word: str) -> bool:
    return not word.startswith("-") and is_library(word) and os.path.isfile(root / word)


def _is_own(root: Path, name: str) -> bool:
    folder = Path(os.path.normpath(root / name))
    return belongs_to(folder, root) if os.path.isabs(name) else not _is_installed(folder, root)


def _has_library(folder: Path, exact: set[str]) -> bool:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    libraries = filter(is_library, names)
    return any(n.startswith("lib") or n.endswith(".dll") or n in exact for n in libraries)


def _is_installed(folder: Path, top: Path) -> bool:
    between = (path for path in (folder, *folder.parents) if not top.is_relative_to(path))
    return any(p.name in ("site-packages", "dist-packages") or is_environment(p) for p in between)
