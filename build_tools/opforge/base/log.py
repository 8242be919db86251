"""Terminal output. Colour and the progress line appear only on a terminal."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TextIO

Style = Literal["bold", "dim", "red", "green", "yellow"]

_ANSI: dict[Style, str] = {"bold": "1", "dim": "2", "red": "1;31", "green": "32", "yellow": "33"}
_ERASE_LINE = "\r\x1b[K"


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, style: Style, stream: TextIO | None = None) -> str:
    if os.environ.get("NO_COLOR") or not is_terminal(stream or sys.stdout):
        return text
    return f"\x1b[{_ANSI[style]}m{text}\x1b[0m"


def say(text: str, stream: TextIO | None = None) -> None:
    if is_terminal(sys.stdout):
        print(_ERASE_LINE, end="", flush=True)
    print(text, file=stream or sys.stdout, flush=True)


def field(label: str, value: str) -> None:
    say(f"  {paint(f'{label:<9}', 'dim')} {value}")


def warn(text: str) -> None:
    say(f"{paint('warning:', 'yellow', sys.stderr)} {text}", sys.stderr)


def error(text: str) -> None:
    say(f"{paint('error:', 'red', sys.stderr)} {text}", sys.stderr)


def progress(text: str) -> None:
    """One line that replaces itself on a terminal, and a line per call elsewhere."""
    if is_terminal(sys.stdout):
        width = os.get_terminal_size(sys.stdout.fileno()).columns or 80
        print(_ERASE_LINE + f"  {text}"[: width - 1], end="", flush=True)
    else:
        say(f"  {text}")


def done(text: str, started: float) -> None:
    """The closing line; `started` comes from `time.monotonic()`."""
    say(f"{paint(text, 'green')} in {duration(time.monotonic() - started)}")


def duration(seconds: float) -> str:
    if seconds >= 60:
        return f"{int(seconds // 60)} min {int(seconds % 60)} s"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


@contextmanager
def step(title: str) -> Iterator[None]:
    """A timed piece of long work, folded in a GitHub Actions log."""
    folded = os.environ.get("GITHUB_ACTIONS") == "true"
    say(f"::group::{title}" if folded else paint(title, "bold"))
    started = time.monotonic()
    try:
        yield
    finally:
        if folded:
            say("::endgroup::")
    say(paint(f"  took {duration(time.monotonic() - started)}", "dim"))
