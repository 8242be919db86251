"""Reads shared libraries and programs, and follows the libraries that they need.

The readers are imported on first use, because they are too slow for a no-op rebuild.
"""

from pathlib import Path

from opforge.binary.model import WINDOWS, Binary, DamagedBinaryError, Symbols


def read(path: Path, *, with_windows: bool = False) -> Binary | None:
    """Reads a program or shared library for a host processor. Any other file gives None.

    A package for Linux may carry files for Windows, which are mere data there.
    """
    from opforge.binary import elf

    if (found := elf.read(path)) or not with_windows:
        return found
    from opforge.binary import pe  # a build for the host may have no pefile

    return pe.read(path)


def read_if_sound(path: Path, *, with_windows: bool = False) -> Binary | None:
    """Like `read`, but a missing or damaged file gives None too."""
    try:
        return read(path, with_windows=with_windows)
    except (OSError, DamagedBinaryError):
        return None


def read_symbols(binary: Binary) -> Symbols:
    if binary.system == WINDOWS:
        from opforge.binary import pe

        return pe.read_symbols(binary.path)
    from opforge.binary import elf

    return elf.read_symbols(binary.path)
