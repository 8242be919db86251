"""Follows the dynamic loader through a wheel, to learn which needs the wheel does not meet."""

import os
from collections import deque
from typing import NamedTuple

from opforge.toolchain.platforms.elf import from_origin
from opforge.verify.loading.payload import Payload, location


class Need(NamedTuple):
    member: str
    name: str
    searched: tuple[str, ...]
    """The folders in which the loader looks. Those of the installation are as in `location`."""
    fixed: tuple[str, ...]
    """The absolute folders in which it looks, which another machine need not have."""


class Load(NamedTuple):
    members: set[str]
    unmet: list[Need]


def unmet_needs(payload: Payload) -> list[Need]:
    libraries = [member for member, linkage in payload.binaries.items() if not linkage.is_program]
    loads = {member: load(payload, member) for member in libraries}
    # Once a library is in the process, it answers to its soname wherever it lies.
    preloaded = {
        payload.binaries[member].soname
        for first, result in loads.items()
        if first in payload.declared or payload.python_names(os.path.basename(first))
        for member in result.members
    }
    # A library that another one loads may rely on that one's run path, so the largest load counts.
    unmet, reached = dict[tuple[str, str], Need](), set[str]()
    for first in sorted(libraries, key=lambda member: -len(loads[member].members)):
        if first not in reached or first in payload.declared:
            reached |= loads[first].members
            unmet |= {(n.member, n.name): n for n in loads[first].unmet if n.name not in preloaded}
    return sorted(unmet.values())


def load(payload: Payload, first: str) -> Load:
    """Breadth first, as glibc does it."""
    result, known = Load({first}, []), {payload.binaries[first].soname}
    queue = deque[tuple[str, tuple[tuple[str, str], ...]]]([(first, ())])
    while queue:
        member, inherited = queue.popleft()
        linkage = payload.binaries[member]
        own = tuple((entry, location(member)) for entry in linkage.search_path)
        entries = own if linkage.runpath else own + inherited
        searched = tuple(filter(None, (from_origin(*entry) for entry in entries)))
        fixed = tuple(entry for entry, _ in entries if os.path.isabs(entry))
        for name in linkage.needed:
            if name in known:
                continue
            known.add(name)
            places = (
                [from_origin(name, location(member))]
                if "/" in name
                else [f"{folder}/{name}" for folder in searched]
            )
            found = next(filter(None, (payload.by_location.get(p or "") for p in places)), None)
            if found is None:
                result.unmet.append(Need(member, name, searched, fixed))
            elif found not in result.members:
                result.members.add(found)
                known.add(payload.binaries[found].soname)
                queue.append((found, inherited if linkage.runpath else entries))
    return result
