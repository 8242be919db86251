"""Follows the libraries that a binary needs, in the order and with the run paths of glibc's loader.

The caller says where a library is found: in a wheel, in a project or on this machine.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

from opforge.binary.model import Binary, from_origin


class Need(NamedTuple):
    by: Binary
    name: str
    origin_folders: tuple[str, ...]
    """The folders that the loader searches, of the run path entries that start at $ORIGIN."""
    absolute_folders: tuple[str, ...]
    """Those of the absolute entries, which another machine need not have."""
    loaded: Binary | None
    """A library that has this name and is loaded already. The loader then searches nothing."""

    @property
    def places(self) -> list[str]:
        """Where the library is found if it moves along with the one that needs it."""
        if "/" in self.name:
            return [*filter(None, [from_origin(self.name, self.by.location)])]
        return [os.path.normpath(f"{folder}/{self.name}") for folder in self.origin_folders]


class Load(NamedTuple):
    binaries: list[Binary]
    unmet: list[Need]
    """The first need of each name that was not found."""


def follow(
    first: Binary, find: Callable[[Need], Binary | None], *, inherit_runpath: bool = False
) -> Load:
    """Loads `first`, breadth first. `find` is asked about each need of each binary."""
    load, by_name = Load([first], []), dict[str | None, Binary | None]({first.soname: first})
    inherited: dict[Binary, list[tuple[str, str]]] = {first: []}
    for binary in load.binaries:
        own = [(entry, binary.location) for entry in binary.search_path]
        entries = own if binary.runpath else own + inherited[binary]
        from_here = tuple(filter(None, (from_origin(*entry) for entry in entries)))
        absolute = tuple(entry for entry, _ in entries if os.path.isabs(entry))
        for name in binary.needed:
            need = Need(binary, name, from_here, absolute, by_name.get(name))
            found = find(need)
            if found is None and name not in by_name:
                load.unmet.append(need)
            by_name.setdefault(name, found)
            if found and found not in inherited:
                load.binaries.append(found)
                by_name.setdefault(found.soname, found)
                is_passed_on = inherit_runpath or not binary.runpath
                inherited[found] = (own if is_passed_on else []) + inherited[binary]
    return load
