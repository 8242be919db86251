"""The inputs of one piece of work, in a file. Work that has no record is never trusted."""

from __future__ import annotations

import marshal
import os
import zlib
from collections.abc import Iterable

from opforge import __version__
from opforge.inputs.state import Row

TYPE_CHECKING = False  # importing `typing` would slow a no-op
if TYPE_CHECKING:
    from typing import Any

_FORMAT = f"opforge {__version__} record 1\n".encode()


class Record:
    def __init__(self, key: str, rows: Iterable[Row], **notes: Any) -> None:
        """`key` stands for the command. `notes` are plain lists, dicts, strings and numbers."""
        self.key, self.rows, self.notes = key, list(rows), notes

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> Record | None:
        """None if it is missing, damaged or of another version."""
        try:
            with open(file, "rb") as opened:
                head, checksum, body = opened.readline(), opened.read(4), opened.read()
            if (head, checksum) != (_FORMAT, _checksum(body)):
                return None
            key, rows, notes = marshal.loads(body)
        except (OSError, ValueError, EOFError):
            return None
        return cls(key, rows, **notes)

    def save(self, file: str | os.PathLike[str]) -> None:
        """A reader that meets half a record takes it for none, thanks to the checksum."""
        body = marshal.dumps((self.key, self.rows, self.notes))
        os.makedirs(os.path.dirname(file), exist_ok=True)
        with open(file, "wb") as opened:
            opened.write(_FORMAT + _checksum(body) + body)


def keep_newest(folder: str | os.PathLike[str], count: int) -> None:
    """Bounds a folder of records. Another process may be doing the same."""
    from contextlib import suppress

    with suppress(OSError):
        paths = [os.path.join(folder, name) for name in os.listdir(folder)]
        for path in sorted(paths, key=os.path.getmtime)[:-count] if len(paths) > count else ():
            os.unlink(path)


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4, "big")
