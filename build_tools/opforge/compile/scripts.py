"""Keeps what a script of the project looked at, so that it runs again only when that changes."""

import json
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opforge.base.context import Environ
from opforge.base.redaction import Redactor
from opforge.compile.steps import Reason
from opforge.inputs import programs, state
from opforge.inputs.record import Record

_START_UP_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONOPTIMIZE")


class ScriptReport:
    """What `inputs/script.py` wrote. The file is removed once it is read."""

    def __init__(self, file: Path, environ: Environ) -> None:
        self.answer: dict[str, Any] = json.loads(file.read_bytes())
        file.unlink()  # its commands may hold credentials
        self.rows: list[state.Row] = self.answer["rows"]
        self.written: set[str] = {*self.answer["written"]}
        self._environ = environ
        started = self.answer["programs"]
        asked = [(words, programs.inputs_of(words, at, environ, own)) for at, words, own in started]
        self._asked = {item for _, found in asked for item in found or ()}
        unknown = (shlex.join(words) for words, found in asked if found is None)
        self.unknown_programs = [*map(Redactor(environ), unknown)]

    def as_record(self, key: str, more: Iterable[state.Row], **notes: Any) -> Record:
        """The files that it wrote must stay as they are now. Call it when all are written."""
        asked = {*self._asked, *((state.VARIABLE, name) for name in _START_UP_VARIABLES)}
        asked |= {(state.CONTENT, path) for path in self.written if os.path.isfile(path)}
        rows = state.settled([*self.rows, *more], self._is_own_output, self._environ)
        rows += [state.describe(kind, subject, self._environ) for kind, subject in asked]
        return Record(key, rows, programs=self.unknown_programs, **notes)

    def _is_own_output(self, path: str) -> bool:
        """A folder counts too if the script has changed its entries."""
        path = os.path.normpath(path)
        if not self.written.isdisjoint([path, *map(str, Path(path).parents)]):
            return True
        return os.path.isdir(path) and any(name.startswith(f"{path}/") for name in self.written)


def reason_to_run(record: Record | None, key: str, checker: state.Checker) -> Reason | None:
    if record is None:
        return Reason("it has no finished result yet")
    if record.key != key:
        return Reason("its command changed")
    if started := record.notes["programs"]:
        return Reason(f"it runs `{started[0]:.60}`, whose inputs cannot be known")
    changed = checker.changes(record.rows)
    return Reason("changed", changed[0]) if changed else None


def changed_meanwhile(record: Record, root: Path, environ: Environ) -> str | None:
    """For a new record. Where other programs ran, they may have made the change."""

    def counts(row: state.Row) -> bool:
        """Tools look through folders like /tmp in search of a repository, and those never rest."""
        path = Path(os.path.normpath(state.path_of(row)))
        return row.startswith(state.CONTENT) or path.is_relative_to(root)

    rows = filter(counts, record.rows)
    changed = [] if record.notes["programs"] else state.Checker(environ).changes(rows)
    return next(iter(changed), None)
