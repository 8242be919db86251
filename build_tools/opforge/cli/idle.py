"""Answers a rebuild that has nothing to do, before the rest of opforge is imported.

`idle_recording.py` has watched a whole such rebuild, and noted everything that it looked at. If the
command, the variables and all of that are the same, another would do and print the same.
"""

import hashlib
import marshal
import os
import stat
import sys
import time
from collections.abc import Sequence

NOTE = "build/opforge/idle/note"
TIME_TAKEN = "\0"
"""In the noted output."""

_SET_BY_THE_SHELL = (b"_", b"OLDPWD", b"SHLVL")


def question(words: Sequence[str]) -> str:
    """A digest, since a variable may be a secret."""
    variables = sorted(item for item in os.environb.items() if item[0] not in _SET_BY_THE_SHELL)
    process = (sys.executable, sys.version, __file__, os.getcwd(), os.getuid(), os.getgroups())
    terminal = (os.isatty(1), os.isatty(2))
    return hashlib.sha256(ascii((words, variables, process, terminal)).encode()).hexdigest()


def state_of(path: str, *, is_exact: bool, follows_link: bool) -> tuple[int, ...]:
    """A folder's times count only if `is_exact`, since they change with every entry."""
    try:
        found = os.stat(path, follow_symlinks=follows_link)
    except OSError as problem:
        return (problem.errno or 0,)
    identity = (found.st_mode, found.st_ino, found.st_dev, found.st_uid, found.st_gid)
    if stat.S_ISDIR(found.st_mode) and not is_exact:
        return identity
    return (*identity, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def answer(words: Sequence[str]) -> bool:
    """Whether it has answered. The project may be any of the words, or the current folder."""
    started = time.monotonic()
    for folder in (".", *words[1:]):
        try:
            with open(os.path.join(folder, NOTE), "rb") as file:
                asked, seen, out, err = marshal.loads(file.read())
            is_same = asked == question(words) and all(
                state_of(path, is_exact=is_exact, follows_link=follows_link) == state
                for (path, is_exact, follows_link), state in seen.items()
            )
        except (OSError, ValueError, EOFError, TypeError, AttributeError):
            continue
        if is_same:
            sys.stderr.write(err)
            sys.stdout.write(out.replace(TIME_TAKEN, f"{time.monotonic() - started:.2f} s"))
            sys.stdout.flush()
            return True
    return False
