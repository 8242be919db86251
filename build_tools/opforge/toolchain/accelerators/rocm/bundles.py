"""Reads clang's container for GPU code, which its manual calls an offload bundle."""

import struct
from collections.abc import Iterator

_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
_COUNT_SIZE = 8
_ENTRY = struct.Struct("<QQQ")  # offset, size, length of the name


def code_objects(section: bytes) -> Iterator[tuple[str, bytes]]:
    """Each one's architecture, such as `gfx90a:xnack-`, and its ELF file."""
    end = 0
    while (start := section.find(_MAGIC, end)) >= 0:
        end = entry = start + len(_MAGIC) + _COUNT_SIZE
        for _ in range(int.from_bytes(section[entry - _COUNT_SIZE : entry], "little")):
            if entry + _ENTRY.size > len(section):  # it is cut short
                return
            offset, size, length = _ENTRY.unpack_from(section, entry)
            entry += _ENTRY.size + length
            _, is_gpu, architecture = section[entry - length : entry].partition(b"-amdhsa--")
            end = max(end, start + offset + size)
            code = section[start + offset : start + offset + size]
            if is_gpu and len(code) == size > 0:
                yield architecture.decode(errors="replace"), code


def is_compressed(section: bytes) -> bool:
    """Whether a bundle is compressed, which hides its names. Bundles start at whole pages."""
    return any(section.startswith(_COMPRESSED, page) for page in range(0, len(section), 4096))
