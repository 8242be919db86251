"""Answers a rebuild that has nothing to do, before the rest of opforge is imported.

After each rebuild, the command line has watched another, and noted everything that it looked at. If
the command, the variables and all of that are the same, a third would do and print the same.
"""

import os
import sys
import time
from collections.abc import Sequence

from opforge.inputs import state
from opforge.inputs.record import Record, keep_newest

_TIME_TAKEN = "\0"  # in the noted output
_MOST_NOTES = 64


def _note_file(words: Sequence[str]) -> str:
    """Its name hashes the arguments and the environment."""
    variables = {n: value for n, value in os.environ.items() if n not in state.SET_BY_THE_SHELL}
    process = (sys.executable, sys.version, __file__, os.getcwd(), os.getuid(), os.getgroups())
    key = state.fingerprint(words, sorted(variables.items()), process, os.isatty(1), os.isatty(2))
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return f"{cache}/opforge/idle/{key}"


def save(words: Sequence[str], note: Record) -> None:
    import re
    from contextlib import suppress

    file, out = _note_file(words), note.notes["out"]
    note.notes["out"], count = re.subn(r"(?m)(Up to date\S* in ).*$", rf"\1{_TIME_TAKEN}", out)
    with suppress(OSError):  # the cache may be read-only
        if count:
            note.save(file)
            keep_newest(os.path.dirname(file), _MOST_NOTES)


def replay_if_up_to_date(words: Sequence[str]) -> bool:
    started, note = time.monotonic(), Record.load(_note_file(words))
    if note is None or state.Checker(os.environ).changes(note.rows):
        return False
    sys.stderr.write(note.notes["err"])
    sys.stdout.write(note.notes["out"].replace(_TIME_TAKEN, f"{time.monotonic() - started:.2f} s"))
    sys.stdout.flush()
    return True
