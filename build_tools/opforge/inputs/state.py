"""Describes one input as a row of text, and tells whether a row still holds.

A row has a kind, a subject, a signature and a state. The signature is a short cut: while it is the
same, the state need not be worked out again. Rows are plain strings, so that the many records which
share one can skip it with a set operation.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Mapping

CONTENT = "content"
"""A file's bytes."""
STAMP = "stamp"
"""A file's or folder's size, times and inode."""
PRESENCE = "presence"
"""Whether a path exists, its type and mode, and where it leads if it is a link."""
LISTING = "listing"
"""A folder's entries and their types; see `entries_of`."""
VARIABLE = "variable"
"""An environment variable, or with "*" the names of all."""
OUTPUT = "output"
"""What a command prints; see `output_of`."""

BOOT_ID = "/proc/sys/kernel/random/boot_id"
"""Its content stands for the hardware and the drivers. Machines may share a home folder."""
SET_BY_THE_SHELL = ("_", "OLDPWD", "PWD", "SHLVL")

Row = str

_SEPARATOR = "\1"
_LARGEST_HASHED = 32 << 20  # reading torch's own libraries would cost more than relinking
_NEVER_AGAIN = "changed meanwhile"


def signature(path: str | os.PathLike[str]) -> str | None:
    """Changes whenever the file does: unlike the mtime, the ctime cannot be set back."""
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return None
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"


def fingerprint(*values: object) -> str:
    """A short digest of values whose `repr` is the same in every process."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def entries_of(folder: str, names: Iterable[str] = (), pattern: str = "") -> str:
    """The subject of a listing: these names, or all that match a regular expression, or all."""
    return _SEPARATOR.join([folder, *([f"/{pattern}"] if pattern else sorted(names))])


def output_of(folder: str, command: Iterable[str]) -> str:
    """The subject for a command that only reads, and that is quick enough to run at each check."""
    return _SEPARATOR.join([folder, *command])


def describe(kind: str, subject: str, environ: Mapping[str, str] = {}) -> Row:
    short_cut = ""
    if kind == CONTENT:
        short_cut = _settled_signature(subject)  # first, so that a write during the read shows
        state = _digest(subject)
    elif kind == STAMP:
        state = signature(subject) or ""
    elif kind == PRESENCE:
        state = presence(subject)
    elif kind == LISTING:
        short_cut, state = _listing(*subject.split(_SEPARATOR))
    elif kind == OUTPUT:
        state = _output(subject, environ)
    elif subject == "*":
        state = fingerprint(
            sorted(n for n in environ if n.isidentifier() and n not in SET_BY_THE_SHELL)
        )
    else:
        state = fingerprint(environ.get(subject))  # it may be a secret
    return "\0".join((kind, subject, short_cut, state))


def renewed(row: Row, environ: Mapping[str, str] = {}) -> Row:
    kind, subject, short_cut, _ = row.split("\0")
    if short_cut and short_cut == signature(subject.partition(_SEPARATOR)[0]):
        return row
    return describe(kind, subject, environ)


def outdated(path: str) -> Row:
    """A row that never holds, for a file that changed while it was being used."""
    return "\0".join((CONTENT, path, "", _NEVER_AGAIN))


def path_of(row: Row) -> str:
    return row.split("\0")[1].partition(_SEPARATOR)[0]


def state_of(row: Row) -> str:
    return row.rpartition("\0")[2]


def files_in(rows: Iterable[Row]) -> dict[str, str]:
    """The files whose content these rows hold, each with its SHA-256 if it was hashed."""
    parts = (row.split("\0") for row in rows if row.startswith(CONTENT))
    return {path: state for _, path, _, state in parts if state and path != BOOT_ID}


def listed_in(row: Row) -> dict[str, bool]:
    """The entries that a listing found, each with whether it is a folder."""
    entries = (entry for entry in state_of(row).split("/") if entry[:1] in ("d", "f"))
    return {entry[1:]: entry[0] == "d" for entry in entries}


def differences(old: Row, new: Row) -> list[str]:
    """The paths that changed between two rows of one subject, or its name if it has no path."""
    kind, subject, _, before = old.split("\0")
    after, (first, *rest) = state_of(new), subject.split(_SEPARATOR)
    if before == after:
        return []
    if kind == LISTING:
        entries = set(before.split("/")) ^ set(after.split("/"))
        return sorted({os.path.join(first, entry[1:]) for entry in entries if entry})
    rest = rest[4:] if rest[1:2] == ["-c"] and rest[3:4] == ["sh"] else rest  # a shell's "$@"
    return [{VARIABLE: f"${subject}", OUTPUT: f"`{' '.join(rest)}`"}.get(kind, subject)]


def is_unsettled(row: Row) -> bool:
    """On a file system that counts whole seconds, another write may yet get the same stamp."""
    return row.startswith(STAMP) and _is_recent_whole_second(state_of(row))


def changed_since(moment: int, paths: Iterable[str]) -> list[str]:
    """`moment` is the ctime of a file, since file systems have a coarser clock than Python."""
    stamps = ((path, signature(path)) for path in paths)
    return [p for p, seen in stamps if seen and moment <= _ctime(seen) <= time.time_ns()]


class Checker:
    """Checks each row once. Make a new one whenever files may have changed."""

    def __init__(self, environ: Mapping[str, str] = {}) -> None:
        self._environ = environ
        self._changed: dict[Row, list[str]] = {}
        self.unchanged: set[Row] = set()
        self.touched: set[Row] = set()
        """Those of `unchanged` that have a new signature."""

    def changes(self, rows: Iterable[Row]) -> list[str]:
        found: list[str] = []
        for row in sorted(set(rows) - self.unchanged):  # neighbouring files are found sooner
            if row not in self._changed:
                now = renewed(row, self._environ)
                if now == row or not (paths := differences(row, now)):
                    self.unchanged.add(row)
                    self.touched.update([row] if now != row else [])
                    continue
                self._changed[row] = paths
            found += self._changed[row]
        return sorted(found)


def settled(
    rows: Iterable[Row], is_own_output: Callable[[str], bool], environ: Mapping[str, str]
) -> list[Row]:
    """Renews the rows that only the work itself has changed since it looked."""
    pairs = ((row, renewed(row, environ)) for row in set(rows))
    return [new if all(map(is_own_output, differences(old, new))) else old for old, new in pairs]


def _ctime(stamp: str) -> int:
    return int(stamp.split(":")[2])


def _is_recent_whole_second(stamp: str) -> bool:
    return bool(stamp) and _ctime(stamp) % 10**9 == 0 and time.time() - _ctime(stamp) / 10**9 < 2


def _settled_signature(path: str) -> str:
    stamp = signature(path) or ""
    return "" if path == BOOT_ID or _is_recent_whole_second(stamp) else stamp


def _digest(path: str) -> str:
    digest = hashlib.sha256()
    try:
        if not os.path.isfile(path):  # opening a pipe would wait for ever
            return ""
        if os.path.getsize(path) > _LARGEST_HASHED and not path.endswith((".o", ".a")):
            return signature(path) or ""
        with open(path, "rb", buffering=0) as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return ""
    return digest.hexdigest()


def presence(path: str) -> str:
    try:
        mode = os.lstat(path).st_mode
    except (OSError, ValueError):
        return ""
    return f"{_type(path)}{os.readlink(path)}" if mode >> 12 == 0o12 else str(mode)


def _type(path: str) -> str:
    return "d" if os.path.isdir(path) else "f" if os.path.exists(path) else "-"


def _listing(folder: str, *names: str) -> tuple[str, str]:
    short_cut = _settled_signature(folder)
    try:
        with os.scandir(folder) as listed:
            entries = [entry for entry in listed if entry.name != "__pycache__"]
    except (OSError, ValueError):
        return "", ""
    if names and names[0].startswith("/"):
        import re

        entries = [entry for entry in entries if re.fullmatch(names[0][1:], entry.name)]
    elif wanted := set(names):
        entries = [entry for entry in entries if entry.name in wanted]
    types = (_type(e.path) if e.is_symlink() else "d" if e.is_dir() else "f" for e in entries)
    state = "/".join(sorted(next(types) + entry.name for entry in entries))
    # What a link leads to can come or go without changing the folder.
    return "" if any(entry.is_symlink() for entry in entries) else short_cut, state


def _output(subject: str, environ: Mapping[str, str]) -> str:
    import subprocess

    folder, *command = subject.split(_SEPARATOR)
    real = {name: value for name, value in environ.items() if " " not in name}
    variables = {**real, "GIT_OPTIONAL_LOCKS": "0"}
    try:
        result = subprocess.run(command, cwd=folder, env=variables, input=b"", capture_output=True)
    except OSError:
        return ""
    return fingerprint(result.returncode, result.stdout)
