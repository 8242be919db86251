"""Paths that start with `{NAME}`: the output of a generator, or else a package of the target."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from opforge.cxx import flag_paths
from opforge.project.settings import Inputs

_NAMED = re.compile(r"\{([A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*)\}(?:/+|$)", re.ASCII)


def split(root: Path, path: str) -> tuple[str, str] | None:
    """("numpy", "include") for "{numpy}/include". A folder that really has such a name wins."""
    match = _NAMED.match(path)
    if match is None or os.path.lexists(root / match[0]):
        return None
    return match[1], path[match.end() :]


def option_and_value(argument: str) -> tuple[str, str]:
    """("--out=", "x") for "--out=x", and ("", "x") for "x"."""
    option, equals, value = argument.partition("=")
    return (option + equals, value) if equals and option.startswith("-") else ("", argument)


def names_in(root: Path, parts: Iterable[Inputs]) -> list[str]:
    return names_in_paths(root, (path for part in parts for path in _paths(part)))


def names_in_paths(root: Path, paths: Iterable[str]) -> list[str]:
    return sorted({named[0] for path in paths if (named := split(root, path))})


def _paths(part: Inputs) -> Iterator[str]:
    yield from (pattern.removeprefix("!") for pattern in (*part.sources, *part.isa_sources))
    yield from part.include_dirs
    yield from flag_paths.find(part.all_flags)
