"""The content of every file that a build folder's steps read or wrote.

ninja compares mtimes, so it misses new content with an old mtime and rebuilds on a mere `touch`.
The ledger compares content. It keeps one invariant: each output that it lists was built from the
inputs as it lists them. An output that it does not list, or lists otherwise, is never trusted,
and that is all the recovery that a killed build needs.
"""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from opforge.base import files

_FORMAT = 2
_LARGEST_HASHED = 32 << 20  # reading torch's own libraries would cost more than relinking


class Entry(NamedTuple):
    signature: str
    """Empty if the file must be read again next time."""
    content: str
    """Its SHA-256 if `was_hashed`, else its signature."""
    was_hashed: bool


class Ledger:
    def __init__(self, build_dir: Path) -> None:
        self._file = build_dir / "ledger.json"
        state = files.load_state(self._file, _FORMAT)
        self.entries = {path: Entry._make(row) for path, row in state.get("entries", {}).items()}
        self.headers: list[str] = state.get("headers", [])
        self.finished: list[str] = state.get("finished", [])
        """The ninja targets that were complete when the ledger was saved."""
        self.rewritten: set[str] = set()
        """The files that `changed` found with a new signature and the old content."""

    def save(self) -> None:
        state = {"entries": self.entries, "headers": self.headers, "finished": self.finished}
        files.save_state(self._file, _FORMAT, state)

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


def _describe(path: str) -> Entry | None:
    signature = files.signature(path)  # first, so that a write during the read shows next time
    try:
        stat = os.stat(path)
        is_hashed = stat.st_size <= _LARGEST_HASHED
        content = files.sha256(path) if is_hashed else signature
    except OSError:
        return None
    # Where timestamps are whole seconds, another write may yet come under the same signature.
    unsettled = stat.st_ctime_ns % 10**9 == 0 and time.time() - stat.st_ctime < 2
    if not signature or not content:
        return None
    return Entry("" if unsettled else signature, content, is_hashed)
