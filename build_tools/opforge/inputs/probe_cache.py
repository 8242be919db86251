"""Remembers what a probe found for as long as the files that it looked at stay the same."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from opforge import __version__
from opforge.base import files


class Findings(NamedTuple):
    answer: dict[str, Any]
    depends_on: Iterable[str] | None
    """The files that decide the answer; None if it must not be remembered."""


_FORMAT = 6
_MOST_ENTRIES = 64


class ProbeCache:
    def __init__(self, folder: Path | None = None) -> None:
        """Nothing is stored unless `folder` exists: asking must not litter a project."""
        self._file = folder / "probes.json" if folder and folder.is_dir() else None
        self._entries = files.load_state(self._file, _FORMAT) if self._file else {}

    def get(self, question: tuple[object, ...], probe: Callable[[], Findings]) -> dict[str, Any]:
        key = files.fingerprint(__version__, question)
        entry = self._entries.get(key)
        if entry and all(files.signature(path) == seen for path, seen in entry["files"].items()):
            return dict(entry["answer"])
        answer, depends_on = probe()
        if depends_on is not None and self._file and files.is_writable(self._file.parent):
            kept = list(self._entries.items())[-_MOST_ENTRIES:]
            seen = {path: files.signature(path) for path in depends_on}
            self._entries = dict(kept) | {key: {"answer": answer, "files": seen}}
            files.save_state(self._file, _FORMAT, self._entries)
        return answer
