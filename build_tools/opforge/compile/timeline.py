"""What took how long in one build."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from opforge.compile.steps import Step


class Span(NamedTuple):
    title: str
    start: float
    """In seconds from the start of the timeline."""
    end: float
    step: Step | None
    notes: Mapping[str, Any]
    """Those of the step's record."""

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Timeline:
    def __init__(self) -> None:
        self._zero = time.monotonic()
        self.spans: list[Span] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._zero

    @contextmanager
    def phase(self, title: str) -> Iterator[None]:
        """Work that is no step."""
        start = time.monotonic()
        yield
        self.add(title, start, time.monotonic(), None, {})

    def add(
        self, title: str, start: float, end: float, step: Step | None, notes: Mapping[str, Any]
    ) -> None:
        """The times come from `time.monotonic()`."""
        self.spans.append(Span(title, start - self._zero, end - self._zero, step, notes))
