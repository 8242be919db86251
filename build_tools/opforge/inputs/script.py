"""Runs a project's script under the target's Python, and reports all that it looked at.

As a program, it takes the report's path, the script and the script's arguments.
"""

from __future__ import annotations

import atexit
import gc
import json
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from opforge.inputs.watcher import Watcher

_OURS = os.path.dirname(os.path.dirname(__file__))


def run(arguments: list[str], watcher: Watcher, report: str, more: dict[str, Any]) -> None:
    """Runs it as Python would."""
    script, sys.argv = os.path.abspath(arguments[0]), arguments
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    with reporting(watcher, report, more):
        runpy.run_path(script, run_name="__main__")


@contextmanager
def reporting(watcher: Watcher, report: str, more: dict[str, Any]) -> Iterator[None]:
    """Watches from here on. The report is written at exit, with `more` as it is by then."""
    process, watching = os.getpid(), ExitStack()

    def write_report() -> None:
        watching.close()
        if os.getpid() == process:
            seen = {"rows": [*watcher.rows.values()], "written": [*watcher.written]}
            with open(report, "w") as file:
                json.dump({**seen, "programs": watcher.programs, **more}, file, default=str)
        gc.freeze()  # collecting torch's objects at exit would take a fifth of a second

    atexit.register(write_report)  # after the script's threads and its own handlers
    watching.enter_context(watcher.watching())
    try:
        yield
    except SystemExit as ending:
        if ending.code:
            raise
    except Exception as problem:
        frames = traceback.extract_tb(problem.__traceback__)
        own = [
            f for f in frames if not any(w in f.filename for w in ("runpy", "contextlib", _OURS))
        ]
        summary = traceback.format_exception_only(type(problem), problem)
        sys.exit("".join([*traceback.format_list(own), *summary]).rstrip())
    more["succeeded"] = True


def main(arguments: list[str]) -> None:
    run(arguments[1:], Watcher(), arguments[0], {})
