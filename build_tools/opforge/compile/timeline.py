"""What ran in one build, and how long it took."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from opforge.base.log import counted
from opforge.compile.steps import Step, StepKind

_VERBS: dict[StepKind, str] = {"generate": "generated", "compile": "compiled", "link": "linked"}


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
        self.steps: Counter[StepKind] = Counter()
        """How many of each kind ran."""
        self.cache: Counter[str] = Counter()
        """The compiler cache's "hit" and "miss"."""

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
        self.steps.update([step.kind] if step else [])
        self.cache.update(filter(None, [notes.get("cache")]))

    def summary(self, placed: int = 0) -> str:
        """For example "3 compiled, 1 linked; cache: 2 hits, 1 miss"; empty if nothing was done."""
        counts = {verb: self.steps[kind] for kind, verb in _VERBS.items()} | {"updated": placed}
        text = ", ".join(f"{count} {verb}" for verb, count in counts.items() if count)
        if self.cache.total():
            misses = f"{self.cache['miss']} miss{'' if self.cache['miss'] == 1 else 'es'}"
            text += f"; cache: {counted(self.cache['hit'], 'hit')}, {misses}"
        return text
