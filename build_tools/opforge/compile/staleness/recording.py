"""After ninja ran: restores the ledger's invariant, dropping each output that may break it."""

import os
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from opforge.base import files
from opforge.compile.cmake import configure
from opforge.compile.ninja import manifest
from opforge.compile.ninja.deps_log import DepsLog
from opforge.compile.staleness import reasons
from opforge.compile.staleness.ledger import Ledger
from opforge.compile.steps import Step, StepKind


@dataclass
class Verdict:
    edited: set[str]
    """The sources that changed while the build ran."""
    complete: bool
    """The build succeeded, and the ledger answers for all of it."""
    discarded: bool = False
    unwatched: list[str] = field(default_factory=list)
    """The sources that read a file which we cannot find, and so must compile every time."""
    steps: Counter[StepKind] = field(default_factory=Counter)
    """How many of each kind ran."""


class Recorder:
    def __init__(self, folder: Path, ledger: Ledger, started: int) -> None:
        """`started` comes from the file system's clock, which is the one that sources go by."""
        self._folder, self._ledger, self._started = folder, ledger, started
        self._inputs = {path: files.signature(path) for path in ledger.entries}
        self._outputs: dict[str, str | None] = {}

    def note_outputs(self, steps: list[Step]) -> None:
        """Just before ninja starts, so as to tell afterwards which steps it ran."""
        self._outputs = {step.main_output: files.signature(step.main_output) for step in steps}

    def update_ledger(self, *, succeeded: bool) -> Verdict:
        folder, ledger, deps = self._folder, self._ledger, DepsLog(self._folder)
        if succeeded:
            deps.require_readable()
        steps = [configure.as_step(folder), *manifest.read_steps(folder, deps)]
        outputs = {path for step in steps for path in step.outputs}
        inputs = {path for step in steps for path in step.inputs}
        renewed = ledger.record(sorted(inputs | outputs))
        sources = (path for path in inputs - outputs if not reasons.is_built(path, folder))
        verdict = Verdict(set(filter(self._was_edited, sources)), complete=succeeded)
        absent = inputs - ledger.entries.keys()
        for step in steps:
            output = step.main_output
            if output not in ledger.entries:
                continue
            if step.kind == "configure":
                trusted = True
            elif files.signature(output) == self._outputs.get(output):
                trusted = renewed.isdisjoint(step.inputs)
            else:  # after a failure, only ninja's record of a compile proves that it ended well
                trusted = succeeded or deps.mtime(output) == files.mtime(output)
                verdict.steps[step.kind] += 1
            if not trusted or not verdict.edited.isdisjoint(step.inputs):
                reasons.discard(step)
                verdict.discarded = True
            elif step.kind == "compile" and not absent.isdisjoint(step.inputs):
                verdict.unwatched.append(step.source)
            else:
                continue
            del ledger.entries[output]
            verdict.complete = False
        return verdict

    def _was_edited(self, path: str) -> bool:
        if path in self._inputs:
            return files.signature(path) != self._inputs[path]
        try:
            return self._started <= os.stat(path).st_ctime_ns <= time.time_ns()
        except OSError:
            return False
