"""After ninja ran: restores the ledger's invariant, dropping each output that may break it."""

import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from opforge.base import files
from opforge.base.context import Environ
from opforge.compile.cmake import commands, configure
from opforge.compile.ninja import depfiles, manifest
from opforge.compile.ninja.deps_log import DepsLog
from opforge.compile.paths import is_built
from opforge.compile.staleness import embedded, reasons
from opforge.compile.staleness.ledger import Ledger
from opforge.compile.steps import Step, StepKind

_CORRECTED = "corrected inputs"


@dataclass
class Verdict:
    edited: set[str]
    """The sources that changed while the build ran."""
    complete: bool
    """The build succeeded, and the ledger answers for all of it."""
    read: set[str]
    """All that the compilers and the linker read."""
    discarded: bool = False
    unwatched: list[str] = field(default_factory=list)
    """The sources that read a file which we cannot find, and so must compile every time."""
    steps: Counter[StepKind] = field(default_factory=Counter)
    """How many of each kind ran."""
    embedding: list[Step] = field(default_factory=list)
    """The compiles that ran, and whose assembler read a file."""


class Recorder:
    def __init__(self, folder: Path, ledger: Ledger, started: int, environ: Environ) -> None:
        """`started` comes from the file system's clock, which is the one that sources go by."""
        self._folder, self._ledger, self._started = folder, ledger, started
        self._environ = environ
        self._inputs = {path: files.signature(path) for path in ledger.entries}
        self._outputs: dict[str, str | None] = {}
        self._objects: set[str] = set()

    def note_outputs(self, steps: list[Step]) -> None:
        """Just before ninja starts, so as to tell afterwards which steps it ran."""
        self._outputs = {step.main_output: files.signature(step.main_output) for step in steps}

    def note_objects(self, steps: list[Step]) -> None:
        """Again before the compiles, since some objects are discarded or refreshed in between."""
        self._objects = {step.main_output for step in steps if step.kind == "compile"}
        self._outputs |= {path: files.signature(path) for path in self._objects}

    def update_ledger(
        self, with_declared: Callable[[list[Step]], list[Step]], *, succeeded: bool
    ) -> Verdict:
        """`with_declared` adds the inputs that the settings declare."""
        folder, ledger, deps = self._folder, self._ledger, DepsLog(self._folder)
        if succeeded:
            deps.require_readable()
        compiled = {
            output
            for output, before in self._outputs.items()
            if output in self._objects
            and files.signature(output) not in (before, None)
            and (succeeded or deps.mtime(output) == files.mtime(output))
        }

        def read_steps() -> list[Step]:
            return with_declared([configure.as_step(folder), *manifest.read_steps(folder, deps)])

        corrected = depfiles.correct(folder, sorted(compiled), deps)
        steps = read_steps()
        renewed = ledger.record(_files_of(steps))
        if embedding := self._add_embedded([s for s in steps if s.main_output in compiled], deps):
            steps = read_steps()
            renewed |= ledger.record(_files_of(steps))
        corrected += [step.main_output for step in embedding]
        earlier = ledger.notes.get(_CORRECTED, {})
        kept = {step.main_output for step in steps}.intersection(earlier) - compiled
        ledger.notes[_CORRECTED] = {output: earlier[output] for output in kept}
        ledger.notes[_CORRECTED] |= {
            path: files.fingerprint(deps.inputs(path)) for path in corrected
        }
        inputs = {path for step in steps for path in step.inputs}
        made = {path for step in steps for path in step.outputs}
        sources = (path for path in inputs - made if not is_built(path, folder))
        read = {path for s in steps if s.kind in ("compile", "link") for path in s.inputs}
        edited = set(filter(self._was_edited, sources))
        verdict = Verdict(edited, succeeded, read, embedding=embedding)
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
                trusted = succeeded or output in compiled
                verdict.steps[step.kind] += 1
            if not trusted or not verdict.edited.isdisjoint(step.inputs):
                reasons.discard(step, folder)
                verdict.discarded = True
            elif step.kind == "compile" and not absent.isdisjoint(step.inputs):
                verdict.unwatched.append(step.source)
            else:
                continue
            del ledger.entries[output]
            verdict.complete = False
        return verdict

    def _add_embedded(self, compiled: list[Step], deps: DepsLog) -> list[Step]:
        """Tell ninja of the files that these steps embed. Returns the steps that embed any."""
        clues = self._ledger.with_clue("embeds files")
        suspects = [step for step in compiled if not clues.isdisjoint(step.inputs)]
        command_of = commands.by_object(self._folder) if suspects else {}
        inputs = {}
        for step in suspects:
            output, with_clues = step.main_output, sorted(clues.intersection(step.inputs))
            command = command_of.get(output, "")
            if found := embedded.find(command, with_clues, self._folder, self._environ):
                inputs[output] = [*deps.inputs(output), *found]
        if inputs:
            deps.record_inputs(inputs)
        return [step for step in suspects if step.main_output in inputs]

    def _was_edited(self, path: str) -> bool:
        if path in self._inputs:
            return files.signature(path) != self._inputs[path]
        try:
            return self._started <= os.stat(path).st_ctime_ns <= time.time_ns()
        except OSError:
            return False


def objects_with_lost_inputs(ledger: Ledger, deps: DepsLog) -> set[str]:
    """If ninja's log loses its end, ninja's own record of an object takes the place of ours."""
    corrected = ledger.notes.get(_CORRECTED, {}).items()
    return {path for path, seen in corrected if files.fingerprint(deps.inputs(path)) != seen}


def _files_of(steps: list[Step]) -> list[str]:
    return sorted({path for step in steps for path in (*step.inputs, *step.outputs)})
