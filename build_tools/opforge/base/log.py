"""Terminal output. Colour and the progress line appear only on a terminal, credentials never."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, TextIO

from opforge.base.redaction import Redactor

Style = Literal["bold", "dim", "red", "green", "yellow"]

_ANSI: dict[Style, str] = {"bold": "1", "dim": "2", "red": "1;31", "green": "32", "yellow": "33"}
COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")

_ERASE_LINE = "\r\x1b[K"


class Logger:
    def __init__(self, out: TextIO, err: TextIO, environ: Mapping[str, str]) -> None:
        self._out, self._err, self._environ = out, err, environ
        self.shows_commands = False
        self.redacted = Redactor(environ)
        """All output passes through it, and so must what goes into a log file."""

    @property
    def is_interactive(self) -> bool:
        return self._is_terminal(self._out)

    @property
    def colours_diagnostics(self) -> bool:
        return self._is_terminal(self._err) and not self._environ.get("NO_COLOR")

    def aside(self) -> "Logger":
        """A logger that writes only to standard error, for when a program reads the output."""
        return Logger(self._err, self._err, self._environ)

    def say(self, text: str) -> None:
        self._write(text, self._out)

    def heading(self, text: str) -> None:
        self.say(self.paint(text, "bold"))

    def field(self, label: str, value: str) -> None:
        self.say(f"  {self.paint(f'{label:<9}', 'dim')} {value}")

    def command(self, text: str) -> None:
        if self.shows_commands:
            self.say(self.paint(f"    {text}", "dim"))

    def data(self, text: str) -> None:
        """Output for another program to read, with no control character added."""
        print(self.redacted(text), file=self._out, flush=True)

    def diagnostic(self, text: str) -> None:
        """A line for standard error, such as a compiler's message."""
        self._write(text, self._err)

    def warn(self, text: str) -> None:
        self.diagnostic(f"{self._paint('warning:', 'yellow', self._err)} {text}")

    def error(self, text: str) -> None:
        self.diagnostic(f"{self._paint('error:', 'red', self._err)} {text}")

    def progress(self, text: str) -> None:
        """One line that replaces itself on a terminal, and a line per call elsewhere."""
        if self._is_terminal(self._out):
            width = os.get_terminal_size(self._out.fileno()).columns or 80
            line = f"  {self.redacted(text)}"[: width - 1]
            print(_ERASE_LINE + line, end="", file=self._out, flush=True)
        else:
            self.say(f"  {text}")

    def done(self, text: str, started: float) -> None:
        """The closing line; `started` comes from `time.monotonic()`."""
        self.say(f"{self.paint(text, 'green')} in {duration(time.monotonic() - started)}")

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """A timed piece of long work, folded in a GitHub Actions log."""
        folded = self._environ.get("GITHUB_ACTIONS") == "true"
        self.say(f"::group::{title}" if folded else self.paint(title, "bold"))
        started = time.monotonic()
        try:
            yield
        finally:
            if folded:
                self.say("::endgroup::")
        self.say(self.paint(f"  took {duration(time.monotonic() - started)}", "dim"))

    def paint(self, text: str, style: Style) -> str:
        return self._paint(text, style, self._out)

    def _paint(self, text: str, style: Style, stream: TextIO) -> str:
        if self._environ.get("NO_COLOR") or not self._is_terminal(stream):
            return text
        return f"\x1b[{_ANSI[style]}m{text}\x1b[0m"

    def _write(self, text: str, stream: TextIO) -> None:
        if self._is_terminal(self._out):
            print(_ERASE_LINE, end="", file=self._out, flush=True)
        print(self.redacted(text), file=stream, flush=True)

    def _is_terminal(self, stream: TextIO) -> bool:
        return stream.isatty() and self._environ.get("TERM") != "dumb"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 8) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def size_text(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def duration(seconds: float) -> str:
    if seconds >= 60:
        return f"{int(seconds // 60)} min {int(seconds % 60)} s"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"
