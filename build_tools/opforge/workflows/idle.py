"""Runs a rebuild once more, watched and in silence, to learn all that it depends on."""

import fcntl
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import opforge
from opforge.base.context import Context
from opforge.base.errors import OpforgeError
from opforge.base.log import Logger
from opforge.inputs import programs, state
from opforge.inputs.record import Record
from opforge.inputs.watcher import Watcher, is_installed


class _NotIdleError(BaseException):
    """It stops the watched rebuild before that changes anything."""


class _Copy(io.StringIO):
    """Collects what would be written to a stream."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


def watched(rebuild: Callable[[Context], object], context: Context) -> Record | None:
    """What it looked at, with its output under "out" and "err". None if it has work to do."""
    watcher, out, err = Watcher(watches_opforge=True), _Copy(1), _Copy(2)
    watcher.listeners.append(_stop_before_work)
    with suppress(_NotIdleError, OpforgeError, OSError):
        with watcher.watching():
            rebuild(context._replace(log=Logger(out, err, context.environ)))
        modules = (item for name, item in sys.modules.items() if name.startswith("opforge"))
        tool = [Path(opforge.__file__).with_name("defaults.toml"), *(m.__file__ for m in modules)]
        asked = [(state.STAMP, str(file)) for file in tool]
        for folder, command, own in watcher.programs:
            asked += programs.inputs_of(command, folder, context.environ, own) or ()
        rows = [row for key, row in watcher.rows.items() if not _is_implied(*key, watcher)]
        rows += [state.describe(*item, context.environ) for item in asked]
        if not any(map(state.is_unsettled, rows)):
            return Record("", rows, out=out.getvalue(), err=err.getvalue())
    return None


def _is_implied(kind: str, path: str, watcher: Watcher) -> bool:
    """Importing torch asks whether a thousand of its modules exist, which their stamps tell too."""
    is_stamped = kind == state.PRESENCE and (state.STAMP, path) in watcher.rows
    return is_stamped and is_installed(path) and os.path.isfile(path) and not os.path.islink(path)


def _stop_before_work(event: str, subject: Any) -> None:
    if (
        (event == "write" and not subject.endswith("/lock"))
        or (event == "start" and not programs.is_question(subject, os.getcwd()))
        or (event == "fcntl.flock" and not subject[1] & fcntl.LOCK_NB)
        or event in ("os.kill", "socket.bind")
    ):
        raise _NotIdleError
