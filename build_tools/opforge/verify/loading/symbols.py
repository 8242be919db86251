"""Finds the symbols that a helper library uses and that nothing in the process will define.

The linker refuses these in a declared library, but lets them pass in the libraries that it links.
"""

import os
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from opforge.toolchain import provided_libraries
from opforge.toolchain.platforms.elf import DamagedBinaryError, from_origin, read_linkage
from opforge.verify.loading import providers, resolution
from opforge.verify.loading.faults import Fault
from opforge.verify.loading.payload import Payload

_FROM_PYTHON_OR_A_SANITIZER = re.compile(r"_?Py|__(sanitizer|[almt]san|hwasan|ubsan)_")
_GLOBAL_BINDING = 1
_MOST_NAMED = 5


class _Symbols(NamedTuple):
    defined: set[str]
    unbound: set[str]
    """Those that it must be given, and that the linker saw in no library with symbol versions."""


def undefined_symbols(
    payload: Payload,
    files: Mapping[str, Path | bytes],
    folders: Sequence[str],
    installed: Callable[[], list[Path]],
) -> Iterator[Fault]:
    """`folders` are searched for libraries. `installed` are those that may be loaded already."""
    if payload.shares_symbols:
        return
    read = cache(_read)
    paths = {member: path for member, path in files.items() if isinstance(path, Path)}
    loads = [resolution.load(payload, first) for first in payload.declared]
    for helper in sorted({m for load in loads for m in load.members} - {*payload.declared}):
        unbound = symbols.unbound if (symbols := read(paths[helper])) else set()
        missing = {name for name in unbound if not _FROM_PYTHON_OR_A_SANITIZER.match(name)}
        its_loads = [load for load in loads if helper in load.members]
        for file in _providers(its_loads, paths, folders, installed) if missing else ():
            # A library that cannot be found or read may define anything.
            missing = missing - symbols.defined if file and (symbols := read(file)) else set()
            if not missing:
                break
        if missing:
            names = ", ".join(sorted(missing)[:_MOST_NAMED])
            more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
            yield Fault(
                f"{helper} uses {names}{more}, which no library that is loaded with it defines",
                f"link {os.path.basename(helper)} with the library or source that defines it",
            )


def _providers(
    loads: list[resolution.Load],
    paths: Mapping[str, Path],
    folders: Sequence[str],
    installed: Callable[[], list[Path]],
) -> Iterator[Path | None]:
    """Each binary that may be in the process, nearest first, or None for one that is not found."""
    yield from (paths[member] for load in loads for member in load.members)
    present = installed()
    searched = [*folders, *{str(file.parent) for file in present}, *providers.system_folders()]
    needs = [need for load in loads for need in load.unmet]
    waiting = [_locate(need.name, [*need.fixed, *searched]) for need in needs] + [*present]
    seen: set[Path | None] = set()
    for file in waiting:
        if file in seen:
            continue
        seen.add(file)
        try:
            linkage = read_linkage(file) if file else None
        except (OSError, DamagedBinaryError):
            continue
        if file is None or linkage:
            yield file
        if linkage:
            near = [from_origin(entry, str(file)) or entry for entry in linkage.search_path]
            for name in linkage.needed:
                found = _locate(name, [*near, *searched])
                if found or not (file in present or provided_libraries.is_provided(name)):
                    waiting.append(found)


def _locate(name: str, folders: Sequence[str]) -> Path | None:
    files = (Path(folder, name) for folder in folders)
    return next((file.resolve() for file in files if _is_binary(file)), None)


def _is_binary(file: Path) -> bool:
    """Not a linker script, and not one of the 32-bit libraries that a system may have too."""
    try:
        with open(file, "rb") as opened:
            return opened.read(6) == b"\x7fELF\x02\x01"
    except OSError:
        return False


def _read(path: Path) -> _Symbols | None:
    """The tables are unpacked here, because pyelftools takes seconds over those of torch."""
    if not _is_binary(path):
        return None
    with open(path, "rb") as file:
        try:
            return _symbols(ELFFile(file))
        except Exception:  # on a damaged file, pyelftools raises errors of every kind
            return None


def _symbols(elf: ELFFile) -> _Symbols:
    def rows(kind: str, layout: str) -> list[tuple[int, ...]]:
        return [
            row for s in elf.iter_sections(kind) for row in struct.iter_unpack(layout, s.data())
        ]

    (table,) = elf.iter_sections("SHT_DYNSYM")
    names = elf.get_section(table["sh_link"]).data()
    relocated = {index for (index,) in rows("SHT_RELA", "<12xI8x")}
    versioned = {i for i, (version,) in enumerate(rows("SHT_GNU_versym", "<H")) if version > 1}
    found = _Symbols(set(), set())
    for index, (start, info, section) in enumerate(rows("SHT_DYNSYM", "<IBxH16x")):
        name = names[start : names.index(0, start)].decode(errors="replace")
        if section:
            found.defined.add(name)
        elif info >> 4 == _GLOBAL_BINDING and index in relocated and index not in versioned:
            found.unbound.add(name)
    return found
