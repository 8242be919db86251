"""Reads and edits ELF files. No other module of the tool does, but the one that ships in wheels."""

import struct
from collections.abc import Collection
from pathlib import Path

from opforge.base.errors import ConfigError
from opforge.binary.model import LINUX, Binary, Symbols, parsing

try:
    from elftools.elf.constants import P_FLAGS
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile
    from elftools.elf.enums import ENUM_D_TAG, ENUM_ST_INFO_BIND
except ImportError:  # a project's own copy of opforge, in a build without isolation
    raise ConfigError(
        "opforge needs pyelftools to read libraries", fix="run `pip install pyelftools`"
    ) from None

_MACHINES = {
    "EM_X86_64": "x86_64",
    "EM_AARCH64": "aarch64",
    "EM_386": "i686",
    "EM_ARM": "armv7l",
    "EM_PPC64": "ppc64le",
    "EM_S390": "s390x",
    "EM_RISCV": "riscv64",
}
_STACK_IS_SAFE_BY_DEFAULT = ("aarch64", "ppc64le", "riscv64")


def read(path: Path) -> Binary | None:
    with open(path, "rb") as file, parsing():
        is_elf = file.read(4) == b"\x7fELF"
        return _describe(path, ELFFile(file)) if is_elf else None


def read_symbols(path: Path) -> Symbols:
    """Unpacks the dynamic symbols itself, because pyelftools takes seconds over those of torch."""
    found = Symbols(set(), set(), set())
    with open(path, "rb") as file, parsing():
        elf = ELFFile(file)

        def rows(kind: str, layout_64: str, layout_32: str) -> list[tuple[int, ...]]:
            row = _struct(elf, layout_64, layout_32)
            return [item for s in elf.iter_sections(kind) for item in row.iter_unpack(s.data())]

        symbol_shift = 32 if elf.elfclass == 64 else 8
        used = {info >> symbol_shift for (info,) in rows("SHT_RELA", "8xQ8x", "4xI4x")}
        versions = rows("SHT_GNU_versym", "H", "H")
        unversioned = used - {index for index, (version,) in enumerate(versions) if version > 1}
        tables = elf.iter_sections("SHT_DYNSYM")
        names = b"".join(elf.get_section(table["sh_link"]).data() for table in tables)
        for index, (start, info, section) in enumerate(rows("SHT_DYNSYM", "IBxH16x", "I8xBxH")):
            name = names[start : names.index(0, start)].decode(errors="replace")
            if section:
                found.exports.add(name)
            elif info >> 4 == ENUM_ST_INFO_BIND["STB_GLOBAL"]:
                found.imports.add(name)
                if index in unversioned:
                    found.unversioned_imports.add(name)
    return found


def read_sections(path: Path, names: Collection[str]) -> list[bytes]:
    with open(path, "rb") as file, parsing():
        return [item.data() for item in ELFFile(file).iter_sections() if item.name in names]


def with_rpath_for_runpath(path: Path) -> bytes:
    """Returns the library, changed to search the RPATH of the libraries that load it too."""
    return _retagged(path, "DT_RUNPATH", "DT_RPATH")


def without_soname(path: Path) -> bytes:
    """Returns the library, with an entry that the loader ignores in place of its soname."""
    return _retagged(path, "DT_SONAME", "DT_DEBUG")


def _retagged(path: Path, old: str, new: str) -> bytes:
    content = bytearray(path.read_bytes())
    with open(path, "rb") as file:
        elf = ELFFile(file)
        tag = _struct(elf, "q", "i")
        for segment in elf.iter_segments("PT_DYNAMIC"):
            start = segment["p_offset"]
            for at in range(start, start + segment["p_filesz"], 2 * tag.size):  # tag and value
                if tag.unpack_from(content, at) == (ENUM_D_TAG[old],):
                    tag.pack_into(content, at, ENUM_D_TAG[new])
    return bytes(content)


def _struct(elf: ELFFile, layout_64: str, layout_32: str) -> struct.Struct:
    order = "<" if elf.little_endian else ">"
    return struct.Struct(order + (layout_64 if elf.elfclass == 64 else layout_32))


def _describe(path: Path, elf: ELFFile) -> Binary | None:
    machine = _MACHINES.get(elf["e_machine"])
    if machine is None or elf["e_type"] not in ("ET_DYN", "ET_EXEC"):
        return None
    segments = {segment["p_type"]: segment for segment in elf.iter_segments()}
    dynamic, stack = segments.get("PT_DYNAMIC"), segments.get("PT_GNU_STACK")
    tags = []
    if isinstance(dynamic, DynamicSegment) and dynamic["p_filesz"]:  # empty in a debug file
        tags = [*dynamic.iter_tags()]

    def values(key: str) -> list[str]:
        return [getattr(tag, key) for tag in tags if tag["d_tag"] == f"DT_{key.upper()}"]

    def folders(key: str) -> tuple[str, ...]:
        return tuple(entry for joined in values(key) if joined for entry in joined.split(":"))

    soname = next(iter(values("soname")), None)
    return Binary(
        path=path,
        location=str(path),
        system=LINUX,
        machine=machine,
        is_program=elf["e_type"] == "ET_EXEC" or ("PT_INTERP" in segments and soname is None),
        needed=tuple(values("needed")),
        soname=soname,
        rpath=folders("rpath"),
        runpath=folders("runpath"),
        executable_stack=bool(stack["p_flags"] & P_FLAGS.PF_X)
        if stack
        else machine not in _STACK_IS_SAFE_BY_DEFAULT,
    )
