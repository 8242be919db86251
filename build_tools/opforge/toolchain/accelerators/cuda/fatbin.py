"""Reads nvcc's container for GPU code. NVIDIA does not document it, so tests hold this to nvcc."""

import struct
from collections import Counter

_FATBIN = struct.Struct("<I2xHQ")  # magic, header size, size of the entries
_FATBIN_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, size, architecture, flags
_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_PTX = 1
_SUFFIX_FLAGS = {"a": 1 << 20, "f": 1 << 21}


def sizes(section: bytes) -> Counter[str]:
    """The bytes of each code in a section: `8.0` or `9.0a` for machine code, `9.0+PTX` for PTX."""
    found, end = Counter[str](), 0
    while (start := section.find(_FATBIN_MAGIC, end)) >= 0:
        _, header_size, size = _FATBIN.unpack_from(section, start)
        entry = start + max(header_size, _FATBIN.size)
        end = entry + size
        while entry < end:
            kind, header_size, size, arch, flags = _FATBIN_ENTRY.unpack_from(section, entry)
            suffix = "".join(letter for letter, bit in _SUFFIX_FLAGS.items() if flags & bit)
            found[f"{arch // 10}.{arch % 10}{suffix}{'+PTX' if kind == _PTX else ''}"] += size
            entry += max(header_size, _FATBIN_ENTRY.size) + size
    return found
