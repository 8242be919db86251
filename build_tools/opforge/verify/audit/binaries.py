"""What an ELF file says about itself."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

_MACHINES = {
    "EM_X86_64": "x86_64",
    "EM_AARCH64": "aarch64",
    "EM_386": "i686",
    "EM_ARM": "armv7l",
    "EM_PPC64": "ppc64le",
    "EM_S390": "s390x",
    "EM_RISCV": "riscv64",
}

# nvcc's container for GPU code. NVIDIA does not document it, so the tests check it against nvcc.
_FATBIN = struct.Struct("<I2xHQ")  # magic, header size, size of the entries
_FATBIN_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, size, architecture, flags
_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_PTX = 1
_SUFFIX_FLAGS = {"a": 1 << 20, "f": 1 << 21}


@dataclass(frozen=True)
class Binary:
    member: str
    path: Path
    machine: str
    soname: str
    needed: frozenset[str]
    search_path: tuple[str, ...]
    imports: frozenset[str]
    exports: frozenset[str]
    gpu_code: frozenset[str]
    """Such as `8.0` and `9.0a` for machine code, and `9.0+PTX` for PTX."""


def read(folder: Path, member: str) -> Binary | None:
    """None for anything but a program or shared library for a host processor."""
    path = folder / member
    with open(path, "rb") as file:
        if file.read(4) != b"\x7fELF":
            return None
        elf = ELFFile(file)
        machine = _MACHINES.get(elf["e_machine"])
        if machine is None or elf["e_type"] == "ET_REL":
            return None
        entries: dict[str, list[str]] = {"soname": [], "needed": [], "rpath": [], "runpath": []}
        imports, exports, gpu_code = set[str](), set[str](), set[str]()
        for section in elf.iter_sections():
            if isinstance(section, DynamicSection):
                for tag in section.iter_tags():
                    key = str(tag["d_tag"]).removeprefix("DT_").lower()
                    if key in entries:
                        entries[key].append(getattr(tag, key))
            elif isinstance(section, SymbolTableSection) and section["sh_type"] == "SHT_DYNSYM":
                for symbol in section.iter_symbols():
                    if symbol["st_shndx"] != "SHN_UNDEF":
                        exports.add(symbol.name)
                    elif symbol["st_info"]["bind"] != "STB_WEAK":  # a weak one may be absent
                        imports.add(symbol.name)
            elif section.name == ".nv_fatbin":
                gpu_code.update(_gpu_code(section.data()))
    search_paths = filter(None, entries["rpath"] + entries["runpath"])
    return Binary(
        member=member,
        path=path,
        machine=machine,
        soname=next(iter(entries["soname"]), path.name),
        needed=frozenset(entries["needed"]),
        search_path=tuple(entry for joined in search_paths for entry in joined.split(":")),
        imports=frozenset(imports),
        exports=frozenset(exports),
        gpu_code=frozenset(gpu_code),
    )


def _gpu_code(section: bytes) -> Iterator[str]:
    end = 0
    while (start := section.find(_FATBIN_MAGIC, end)) >= 0:
        _, header_size, size = _FATBIN.unpack_from(section, start)
        entry = start + max(header_size, _FATBIN.size)
        end = entry + size
        while entry < end:
            kind, header_size, size, arch, flags = _FATBIN_ENTRY.unpack_from(section, entry)
            suffix = "".join(letter for letter, bit in _SUFFIX_FLAGS.items() if flags & bit)
            yield f"{arch // 10}.{arch % 10}{suffix}{'+PTX' if kind == _PTX else ''}"
            entry += max(header_size, _FATBIN_ENTRY.size) + size
