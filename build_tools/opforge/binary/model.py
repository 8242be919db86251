"""What a shared library or program says about itself, in any format."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

LINUX, WINDOWS = "Linux", "Windows"
_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(?=/|$)")


class DamagedBinaryError(Exception):
    pass


class Binary(NamedTuple):
    path: Path
    location: str
    """Where it is loaded from, which decides $ORIGIN: `path`, or its place once installed."""
    system: str
    machine: str
    is_program: bool
    needed: tuple[str, ...]
    soname: str | None = None
    rpath: tuple[str, ...] = ()
    """It serves the libraries that this one loads, too."""
    runpath: tuple[str, ...] = ()
    """It serves only this one, which then ignores every RPATH."""
    executable_stack: bool = False
    member: str = ""
    """Its path in a wheel, if it is part of one."""

    @property
    def search_path(self) -> tuple[str, ...]:
        return self.runpath or self.rpath

    @property
    def names(self) -> set[str]:
        """Its file name and its soname."""
        name = os.path.basename(self.location)
        return {name, self.soname or name}


class Symbols(NamedTuple):
    exports: set[str]
    imports: set[str]
    """Without the weak ones, which may be absent."""
    unversioned_imports: set[str]
    """Those that are in use, and that the linker saw in no library with symbol versions."""


def from_origin(entry: str, location: str) -> str | None:
    """Expands a run path entry of the binary at `location`. None unless it starts at $ORIGIN."""
    match = _ORIGIN.match(entry)
    folder = os.path.dirname(location) or "."
    return os.path.normpath(folder + entry[match.end() :]) if match else None


@contextmanager
def parsing() -> Iterator[None]:
    """Raises DamagedBinaryError for any error, since the parsers raise every kind on damage."""
    try:
        yield
    except Exception as problem:
        raise DamagedBinaryError(problem) from None
