"""Errors that say what happened, where, and what to do. The entry points print them."""

import errno
from collections.abc import Iterable


class OpforgeError(Exception):
    """A failure that the user can act on; it is shown without a traceback."""

    exit_code = 1

    def __init__(self, message: str, *details: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.details = details
        self.fix = fix

    def __str__(self) -> str:
        notes = [*self.details, f"fix: {self.fix}"] if self.fix else self.details
        lines = [line for note in notes for line in note.splitlines()]
        return "\n  ".join([self.message, *lines])


class ConfigError(OpforgeError):
    """The call, the settings or the machine's setup is wrong."""

    exit_code = 2


class BuildError(OpforgeError):
    """A build step or a check failed."""


def disk_full(where: str = "") -> BuildError:
    return BuildError(f"the disk is full{where}", fix="free some space and run the command again")


def explain(problem: OpforgeError | OSError) -> OpforgeError:
    """The error to show for a failure, which may be the operating system's."""
    if isinstance(problem, OpforgeError):
        return problem
    where = f": {problem.filename}" if problem.filename else ""
    if problem.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(where)
    return BuildError(f"{problem.strerror or problem}{where}", fix="correct that and run it again")


def near_match(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    matches = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: its near match, or else all the choices."""
    choices = sorted(known)
    match = near_match(word, choices)
    return f"did you mean '{match}'?" if match else f"use one of: {', '.join(choices)}"
