"""Errors that say what happened, where, and what to do. The entry points print them."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class OpforgeError(Exception):
    """A failure that the user can act on; it is shown without a traceback."""

    exit_code = 1

    def __init__(self, message: str, *details: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.details = details
        self.fix = fix

    def __str__(self) -> str:
        notes = [*self.details, f"fix: {_shortened(self.fix)}"] if self.fix else self.details
        lines = [line for note in notes for line in note.splitlines()]
        return "\n  ".join([_shortened(self.message), *lines])


def _shortened(text: str) -> str:
    """Cuts the middle out of very long lines, since a message may quote any setting."""
    return re.sub(r"(?m)^(.{1000}).{100,}(.{200})$", r"\1 ... \2", text)


class ConfigError(OpforgeError):
    """The call, the settings or the machine's setup is wrong."""

    exit_code = 2


class BuildError(OpforgeError):
    """A build step or a check failed."""


class CompileError(BuildError):
    """A build step failed on the project's sources or options."""


class MissingInputError(CompileError):
    """A build step failed in a way that a missing file can cause."""

    evidence: str | None = None
    """Text that would name the file, if one were the cause."""


@contextmanager
def located(where: object) -> Iterator[None]:
    """Puts `where`, such as a file and its table, before the message of a ConfigError."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error.message}", *error.details, fix=error.fix) from None


def disk_full(where: str = "") -> BuildError:
    return BuildError(f"the disk is full{where}", fix="free some space and run the command again")


def explain(problem: OpforgeError | OSError | RuntimeError) -> OpforgeError:
    """The error to show for a failure, which may be the operating system's. A bug is raised."""
    if isinstance(problem, OpforgeError):
        return problem
    if isinstance(problem, RecursionError):  # as in shutil.rmtree or os.path.realpath
        return ConfigError(
            "folders, links or settings nest deeper than Python can follow",
            fix="look for a very deep folder or a very long chain of links, and remove it",
        )
    if isinstance(problem, RuntimeError):  # before Python 3.13, Path.resolve hides ELOOP in one
        if not (isinstance(cause := problem.__context__, OSError) and cause.errno == errno.ELOOP):
            raise problem
        problem = cause
    where = f": {problem.filename}" if problem.filename else ""
    if problem.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(where)
    if problem.errno == errno.ELOOP:
        return ConfigError(f"symbolic links form a loop{where}", fix="correct or remove the link")
    if problem.errno == errno.EEXIST and _is_broken_link(problem.filename):  # from mkdir
        return ConfigError(f"a symbolic link leads nowhere{where}", fix="correct or remove it")
    if problem.errno == errno.ENAMETOOLONG:
        return ConfigError(f"a name or path is too long{where}", fix="shorten it")
    return BuildError(f"{problem.strerror or problem}{where}", fix="correct that and run it again")


def _is_broken_link(path: str | None) -> bool:
    return path is not None and os.path.islink(path) and not os.path.exists(path)


def near_match(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    matches = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: its near match, or else all the choices."""
    choices = sorted({*known})
    match = near_match(word, choices)
    return f"did you mean '{match}'?" if match else f"use one of: {', '.join(choices)}"
