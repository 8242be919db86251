"""What took how long in one build."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from opforge.compile.steps import Step

if TYPE_CHECKING:
    from opforge.compile.narration import Narrator


class Span(NamedTuple):
    title: str
    start: float
    """In seconds from the start of the timeline."""
    end: float
    step: Step | None = None

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Timeline:
    def __init__(self, build_dir: Path) -> None:
        self._folder, self._zero = build_dir, time.monotonic()
        self.spans: list[Span] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._zero

    @contextmanager
    def phase(self, title: str) -> Iterator[None]:
        """Work that is none of ninja's steps."""
        start = self.seconds
        yield
        self.spans.append(Span(title, start, self.seconds))

    def add_steps(self, steps: list[Step], ninja_started: float, narrator: "Narrator") -> None:
        from opforge.compile.ninja import run

        times, offset = (
            run.times_by_output(self._folder) if steps else {},
            ninja_started - self._zero,
        )
        for step in (step for step in steps if step.main_output in times):
            start, end = times[step.main_output]
            title = narrator.title(step) or f"generate {Path(step.main_output).stem}"
            self.spans.append(Span(title, offset + start, offset + end, step))
