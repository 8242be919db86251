"""Starts a compile when there is memory for it, and tries a killed one again with more."""

import fcntl
import os
import re
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from opforge.base import files
from opforge.cxx.command import Command
from opforge.inputs import state
from opforge.launcher.settings import LaunchSettings
from opforge.toolchain import resources

DOES_NOT_FIT = "it does not fit in memory even alone"
KILLED = r"Killed signal|: Killed$|^Killed$|died due to signal 9"
"""A pattern for the lines in which compilers say that."""

_GIB = 1 << 30
_THREADS = ("-t", "--threads")
_MARGIN = 1.1  # an edit may need more, and the compiler's driver takes some too
_FORMAT = 1


def last_cost(settings: LaunchSettings, source: str) -> dict[str, Any]:
    """The "bytes" of the largest process and the "seconds" of its last compile, if any."""
    return files.load_state(_cost_file(settings, source), _FORMAT)


def _cost_file(settings: LaunchSettings, subject: str) -> Path:
    return Path(settings.folder, "costs", state.fingerprint(subject))


class Admission:
    """The launchers of one build share out what was free when none of them was running."""

    def __init__(self, command: Command, source: str, settings: LaunchSettings) -> None:
        self._settings, self._source, self._kind = settings, source, command.language
        self._folder = Path(settings.folder, "memory")
        self._usual = resources.usual_compile_bytes(
            uses_aten=not settings.aten_headers, is_for_gpu=command.is_nvcc
        )
        self._at_least, self._asked = 0, _processes_of(command)
        self._processes = self._asked
        self.peak = 0

    def run(
        self, words: list[str], execute: Callable[[list[str]], tuple[int, str]]
    ) -> tuple[int, str]:
        while True:
            with self._turn() as (granted, budget):
                started = time.monotonic()
                if self._processes < self._asked:  # the result is the same
                    words = [*Command(words).without(*_THREADS), f"--threads={self._processes}"]
                status, messages = execute(words)
                is_killed = status in (-9, 137) or bool(
                    status and re.search(f"(?m){KILLED}", messages)
                )
                if is_killed or not status:
                    self._remember(time.monotonic() - started)
            if not is_killed:
                return status, messages
            if granted < budget:
                self._at_least = budget if self._at_least else 2 * granted
            elif self._processes > 1:
                self._processes = 1
            else:
                figures = f"{self.peak / _GIB:.1f} GiB, with {budget / _GIB:.1f} GiB free"
                if 2 * self.peak < budget:
                    figures += "; look for another program that took the rest, or that killed it"
                return 137, f"{self._source}: error: {DOES_NOT_FIT}: it was killed at {figures}\n"

    @contextmanager
    def _turn(self) -> Iterator[tuple[int, int]]:
        """Yields the bytes that it may use, and those of all. A locked file is its claim."""
        self._folder.mkdir(exist_ok=True)
        with open(self._folder / f"{os.getpid()}.claim", "w") as claim:
            # Whoever waits holds the gate, so that small compiles cannot starve a large one.
            with open(self._folder / "gate", "a") as gate:
                fcntl.flock(gate, fcntl.LOCK_EX)
                while True:
                    taken, budget_file = sum(self._claims()), self._folder / "budget"
                    if not taken:
                        budget_file.write_text(str(max(resources.measure().free_bytes, 1)))
                    budget = int(budget_file.read_text())
                    if taken + (granted := min(self._expected(budget), budget)) <= budget:
                        break
                    time.sleep(0.05)
                fcntl.flock(claim, fcntl.LOCK_EX)
                claim.write(str(granted))
                claim.flush()
            try:
                yield granted, budget
            finally:
                os.unlink(claim.name)

    def _claims(self) -> Iterator[int]:
        for path in self._folder.glob("*.claim"):
            with suppress(FileNotFoundError), open(path) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield int(file.read())

    def _expected(self, budget: int) -> int:
        """By this file's last compile, or else by the largest of its siblings. Threads give way."""
        known = last_cost(self._settings, self._source) or last_cost(self._settings, self._kind)
        each = int(known["bytes"] * _MARGIN) if known else self._usual
        self._processes = max(1, min(self._processes, budget // max(each, 1)))
        return max(each * self._processes, self._at_least, 1)

    def _remember(self, seconds: float) -> None:
        self.peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        cost = {"bytes": self.peak, "seconds": seconds}
        files.save_state(_cost_file(self._settings, self._source), _FORMAT, cost)
        if self.peak > last_cost(self._settings, self._kind).get("bytes", 0):
            files.save_state(_cost_file(self._settings, self._kind), _FORMAT, cost)


def _processes_of(command: Command) -> int:
    """nvcc compiles for that many architectures at once."""
    asked = "".join(command.values(*_THREADS)[-1:]) if command.is_nvcc else ""
    threads = (int(asked) or os.cpu_count() or 1) if asked.isdecimal() else 1
    return max(1, min(threads, len({*re.findall(r"arch=(\w+)", " ".join(command.words))})))
