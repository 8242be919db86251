"""Reads Windows DLLs and programs."""

import re
from pathlib import Path

import pefile

from opforge.binary.model import WINDOWS, Binary, Symbols, parsing

_MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "i686"}
_TABLES = [pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{name}"] for name in ("IMPORT", "EXPORT")]


def read(path: Path) -> Binary | None:
    with open(path, "rb") as file:
        header = file.read(64)
        file.seek(int.from_bytes(header[60:], "little"))
        if header[:2] != b"MZ" or file.read(4) != b"PE\0\0":
            return None
    with parsing():
        image = _parse(path)
        machine = _MACHINES.get(image.FILE_HEADER.Machine, "an unknown processor")
        needed = tuple(entry.dll.decode() for entry in getattr(image, "DIRECTORY_ENTRY_IMPORT", ()))
        return Binary(path, str(path), WINDOWS, machine, not image.is_dll(), needed)


def read_symbols(path: Path) -> Symbols:
    with parsing():
        image = _parse(path)
        needed = getattr(image, "DIRECTORY_ENTRY_IMPORT", ())
        exported = getattr(getattr(image, "DIRECTORY_ENTRY_EXPORT", None), "symbols", ())
        exports = {_demangled(symbol.name.decode()) for symbol in exported if symbol.name}
        imports = {_demangled(s.name.decode()) for entry in needed for s in entry.imports if s.name}
    return Symbols(exports, imports, set())  # the linker binds each import to a DLL


def _parse(path: Path) -> pefile.PE:
    with pefile.PE(str(path), fast_load=True, max_symbol_exports=1 << 16) as image:
        ends = [section.PointerToRawData + section.SizeOfRawData for section in image.sections]
        is_too_short = max(ends, default=0) > path.stat().st_size
        if is_too_short or len(ends) < image.FILE_HEADER.NumberOfSections:
            raise ValueError("it is truncated")
        image.parse_data_directories(_TABLES)
    return image


def _demangled(symbol: str) -> str:
    """Visual C++ writes at::empty as ?empty@at@@, followed by its type."""
    if not symbol.startswith("?"):
        return symbol
    scopes = re.sub(r"^\?(\?_?\w)?", "", symbol).partition("@@")[0]
    return "::".join(reversed(scopes.split("@")))
