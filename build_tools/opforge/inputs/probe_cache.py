"""Remembers what a probe found for as long as the files that it looked at stay the same."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from opforge.inputs import state
from opforge.inputs.record import Record, keep_newest

FOLDER = "probes"

_MOST_ENTRIES = 256


class Findings(NamedTuple):
    answer: dict[str, Any]
    depends_on: Iterable[str] | None
    """The files that decide the answer; None if it must not be remembered."""


class ProbeCache:
    def __init__(self, folder: Path | None = None) -> None:
        """Nothing is stored unless `folder` exists: asking must not litter a project."""
        self._folder = folder / FOLDER if folder and folder.is_dir() else None

    def get(self, question: tuple[object, ...], probe: Callable[[], Findings]) -> dict[str, Any]:
        if self._folder is None:
            return probe().answer
        key = state.fingerprint(question)
        known = Record.load(self._folder / key)
        if known and not state.Checker().changes(known.rows):
            return dict(json.loads(known.notes["answer"]))
        answer, depends_on = probe()
        if depends_on is not None:
            rows = [state.describe(state.STAMP, path) for path in depends_on]
            with suppress(OSError):  # the folder may be read-only
                Record(key, rows, answer=json.dumps(answer)).save(self._folder / key)
                keep_newest(self._folder, _MOST_ENTRIES)
        return answer
