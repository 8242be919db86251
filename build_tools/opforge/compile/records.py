"""The records of a build folder's steps. An output that has none is never trusted.

ninja compares mtimes, so it misses new content with an old mtime, and rebuilds on a mere `touch`.
The records compare content, and ninja is then made to agree with them.
"""

import os
import shlex
from contextlib import suppress

from opforge.base import files
from opforge.base.context import Environ
from opforge.compile import folder, steps
from opforge.compile.steps import Reason, Step
from opforge.inputs import state
from opforge.inputs.record import Record
from opforge.launcher.settings import SUPPORT_ENDING, LaunchSettings
from opforge.plan.model import BuildPlan


class StepRecords:
    def __init__(self, plan: BuildPlan, settings: LaunchSettings, environ: Environ) -> None:
        self._plan, self._settings, self._environ = plan, settings, environ
        self._loaded: dict[str, tuple[str | None, Record | None]] = {}

    def of(self, step: Step) -> Record | None:
        file = self._settings.record_file(step.main_output)
        signature, known = files.signature(file), self._loaded.get(step.main_output)
        if known is None or known[0] != signature:
            known = self._loaded[step.main_output] = (signature, Record.load(file))
        return known[1]

    def rows(self, some: list[Step]) -> set[state.Row]:
        return set().union(*(record.rows for step in some if (record := self.of(step))))

    def save(self, step: Step, record: Record) -> None:
        record.save(self._settings.record_file(step.main_output))
        self._loaded.pop(step.main_output, None)

    def stale(self, graph: list[Step], checker: state.Checker) -> list[tuple[Step, Reason]]:
        """Those whose output cannot be trusted. A step that has no output yet is left to ninja."""
        found = []
        for step in graph:
            if record := self.of(step):
                reason = steps.reason_to_run(step, record, checker)
            else:
                reason = steps.UNFINISHED if os.path.lexists(step.main_output) else None
            found += [(step, reason)] if reason else []
        return found

    def discard(self, step: Step) -> None:
        """Makes ninja run it. Its other outputs stay, so their readers run only if they change."""
        from opforge.compile.ninja import run

        if step.kind != "compile":  # the launcher looks at an object's last record
            files.remove(self._settings.record_file(step.main_output))
        if folder.is_really_built(step.main_output, self._plan.build_dir):
            with suppress(FileNotFoundError, IsADirectoryError):
                os.unlink(step.main_output)
        else:  # it is the user's, and may be their only copy
            run.forget_command(self._plan.build_dir, step.main_output)

    def spare_touched(self, graph: list[Step]) -> None:
        """Call it after `discard`. An object that is left becomes as new as its source."""
        from opforge.compile.ninja import run

        objects = (step for step in graph if step.kind == "compile")
        times = {step.main_output: max(map(files.mtime, step.inputs)) for step in objects}
        older = [path for path, newest in times.items() if 0 < files.mtime(path) < newest]
        for path in older:
            os.utime(path, ns=(times[path], times[path]))
        if older:
            run.accept_new_mtimes(self._plan.build_dir, older, self._environ)

    def complete(self, step: Step, made: set[str], started: int) -> None:
        """For a step that ninja has run since `started`. `made` has the outputs of all steps.

        The launcher has recorded most compiles. A link is recorded only here, because a project's
        CMake code may go on to change the library in the same step.
        """
        from opforge.cxx import depfile
        from opforge.cxx.command import Command
        from opforge.launcher import inputs

        here, launched = str(self._plan.build_dir), self.of(step)
        if launched is None or not launched.key:
            launched = None
        elif not step.inputs[1:]:
            return
        if step.kind == "link":
            command = Command(["c++", *shlex.split(step.link_options)])
            reported, cxx = depfile.of_linker(f"{step.main_output}.d"), self._plan.toolchain.cxx
            rows = inputs.of_link(command, here, reported, cxx, self._settings, self._environ)
            rows += inputs.answers(Command([*cxx.command]), here, self._settings, self._environ)
        else:
            listed = (depfile.as_spelled(here, path) for path in depfile.of_compiler(step.depfile))
            rows = [state.describe(state.CONTENT, path) for path in listed]
            rows += self._settings.declared_rows(is_link=False)
        rows += [state.describe(state.CONTENT, path) for path in (*step.inputs, *step.outputs)]
        read = (path for path in state.files_in(rows) if not path.endswith(SUPPORT_ENDING))
        sources = (path for path in read if not folder.is_built(path, here))
        rows += map(state.outdated, {*state.changed_since(started, sources)} - made)
        if launched:
            self.save(step, Record(launched.key, [*launched.rows, *rows], **launched.notes))
        else:
            self.save(step, Record("", rows))
