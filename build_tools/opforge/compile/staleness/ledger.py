"""The content of every file that a build folder's steps read or wrote.

ninja compares mtimes, so it misses new content with an old mtime and rebuilds on a mere `touch`.
The ledger compares content. It keeps one invariant: each output that it lists was built from the
inputs as it lists them. An output that it does not list, or lists otherwise, is never trusted,
and that is all the recovery that a killed build needs.
"""

import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from opforge.base import files

Clue = Literal["asks for headers", "embeds files", "uses the date"]
"""A sign in a file's text that compiling it depends on something which no depfile lists."""

_FORMAT = 4
_LARGEST_HASHED = 32 << 20  # reading torch's own libraries would cost more than relinking
_CLUES: dict[Clue, tuple[bytes, ...]] = {
    "asks for headers": (b"has_include", b"HAS_INCLUDE"),
    "embeds files": (b".incbin", b'.include "', b'.include \\"'),
    "uses the date": (b"__DATE__", b"__TIME__", b"__TIMESTAMP__"),
}


class Entry(NamedTuple):
    signature: str
    """Empty if the file must be read again next time."""
    content: str
    """Its SHA-256 if `was_hashed`, else its signature."""
    was_hashed: bool
    clues: list[Clue]


class Ledger:
    def __init__(self, build_dir: Path) -> None:
        self._file = build_dir / "ledger.json"
        state = files.load_state(self._file, _FORMAT)
        self.entries = {path: Entry._make(row) for path, row in state.get("entries", {}).items()}
        self.finished: list[str] = state.get("finished", [])
        """The ninja targets that were complete when the ledger was saved."""
        self.notes: dict[str, Any] = state.get("notes", {})
        """What else the outputs depend on. One file holds both, so the two always agree."""
        self.rewritten: set[str] = set()
        """The files that `changed` found with a new signature and the old content."""

    def save(self) -> None:
        state = {"entries": self.entries, "finished": self.finished, "notes": self.notes}
        files.save_state(self._file, _FORMAT, state)

    def with_clue(self, clue: Clue) -> set[str]:
        return {path for path, entry in self.entries.items() if clue in entry.clues}

    def changed(self) -> set[str]:
        """The files that are gone or have other content. Only a new signature costs a read."""
        found = set()
        for path, entry in self.entries.items():
            if files.signature(path) != entry.signature:
                current = _describe(path)
                if current and current.content == entry.content:
                    self.entries[path] = current
                    self.rewritten.add(path)
                else:
                    found.add(path)
        return found

    def digests_below(self, folder: Path, skipped: Path) -> dict[str, str]:
        """The SHA-256 of the files in `folder` but not in `skipped`, by their relative paths."""
        inside, outside = f"{folder}/", f"{skipped}/"
        return {
            path.removeprefix(inside): entry.content
            for path, entry in self.entries.items()
            if path.startswith(inside) and not path.startswith(outside) and entry.was_hashed
        }

    def renew(self, paths: Iterable[str]) -> None:
        """List these files as they are now, and leave the others."""
        self.entries |= {path: entry for path in paths if (entry := _describe(path))}

    def record(self, paths: Iterable[str]) -> set[str]:
        """List exactly these files, as they are now. Returns those that are new or changed."""
        known, self.entries, renewed = self.entries, {}, set()
        for path in paths:
            entry = known.get(path)
            current = (
                entry if entry and entry.signature == files.signature(path) else _describe(path)
            )
            if current:
                self.entries[path] = current
                if not entry or entry.content != current.content:
                    renewed.add(path)
        return renewed


def clues_in(text: bytes) -> list[Clue]:
    if b"\0" in text[:1024]:
        return []
    return [clue for clue, words in _CLUES.items() if any(word in text for word in words)]


def settled_signature(path: str) -> str:
    """Empty if there is no such file, or if another write may yet come under the same signature."""
    signature = files.signature(path)
    try:
        stat = os.stat(path)
    except OSError:
        return ""
    has_whole_seconds = stat.st_ctime_ns % 10**9 == 0
    return "" if has_whole_seconds and time.time() - stat.st_ctime < 2 else signature or ""


def _describe(path: str) -> Entry | None:
    signature = settled_signature(path)  # first, so that a write during the read shows next time
    try:
        if os.path.getsize(path) > _LARGEST_HASHED:
            return Entry(signature, str(files.signature(path)), was_hashed=False, clues=[])
        text = Path(path).read_bytes()
    except OSError:
        return None
    return Entry(signature, hashlib.sha256(text).hexdigest(), was_hashed=True, clues=clues_in(text))
