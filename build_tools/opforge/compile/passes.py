"""Runs the stale steps until there are none. ninja schedules them; the records say which."""

import os
import time

from opforge.base import files
from opforge.base.context import Context
from opforge.base.errors import BuildError
from opforge.compile import folder, programs
from opforge.compile.graph import Graph
from opforge.compile.narration import Narrator
from opforge.compile.records import StepRecords
from opforge.compile.shards import Shard, longest_first
from opforge.compile.steps import UNFINISHED, Reason, Step
from opforge.compile.timeline import Timeline
from opforge.inputs import state
from opforge.inputs.record import Record
from opforge.plan.model import BuildPlan

_PACKAGE_TARGET, _GENERATED_TARGET = "opforge-package", "opforge-generated"
# A pass may also generate a header, whose readers the next one compiles.
_MOST_PASSES, _MOST_PASSES_WITH_EDITS = 10, 4

_Stale = list[tuple[Step, Reason]]


class Passes:
    def __init__(
        self, plan: BuildPlan, timeline: Timeline, context: Context, *, explain: bool
    ) -> None:
        self._plan, self._folder, self._timeline = plan, plan.build_dir, timeline
        self._context, self._narrator = context, Narrator(plan, context.log, explain=explain)
        self._target = "all" if plan.builds_tests else _PACKAGE_TARGET
        self._shard: Shard | None = None
        self._has_repeated = False
        self._running = self._folder / "running"  # it stays if a build is killed
        if self._running.exists():
            programs.kill_leftovers(self._folder)
        self._settings = folder.launch_settings(plan)
        self._graph = Graph(plan, self._settings, context.environ)
        self._records = StepRecords(plan, self._settings, context.environ)

    @property
    def rows(self) -> set[state.Row]:
        return {*self._graph.rows} | self._records.rows(self._built())

    def run(self) -> None:
        folder.write_cmake_project(self._plan)
        checker = self._checker()
        stale = self._records.stale(self._built(), checker)
        reason = self._graph.reason_to_configure(checker) or self._graph.reason_to_ask_again
        if not (reason or stale or self._graph.steps_to_run_again) and self._is_finished():
            return
        edits, repeated = 0, list[tuple[Step, Reason]]()
        for number in range(_MOST_PASSES):
            files.remove(self._folder / "finished")
            self._running.touch()
            started, before = self._running.stat().st_ctime_ns, self.rows
            # A command that rewrites a header in every pass must find all its readers waiting.
            failure = self._make_pass(reason, checker, repeated if number > 1 else [], started)
            self._running.unlink()
            repeated += stale
            folder.write_cmake_project(self._plan)  # an edit may have changed what is translated
            checker = self._checker()
            reason, stale = self._graph.reason_to_configure(checker), self._left_stale(checker)
            edited = self._edited(started, before, checker) if failure or reason or stale else []
            if failure and not (edited or any(step.kind == "compile" for step, _ in stale)):
                raise failure  # otherwise a half-saved or outdated file may be to blame
            if not (failure or reason or stale):
                self._finish()
                return
            for path in edited[:1]:
                self._context.log.diagnostic(
                    f"{self._narrator.name(path)} changed during the build"
                )
            if (edits := edits + bool(edited)) == _MOST_PASSES_WITH_EDITS:
                break
        raise BuildError(
            "the sources keep changing during the build", fix="run it again when they rest"
        )

    def run_for(self, shard: Shard) -> None:
        """Compiles its share, and links nothing."""
        self._shard, checker = shard, self._checker()
        folder.write_cmake_project(self._plan)
        files.remove(self._folder / "finished")
        self._running.touch()
        reason = self._graph.reason_to_configure(checker)
        again = [
            (step, Reason("the cache may lack it"))
            for step in self._graph.steps
            if step.kind == "compile" and os.path.exists(step.main_output)
        ]
        failure = self._make_pass(reason, checker, again, self._running.stat().st_ctime_ns)
        self._running.unlink()
        if failure:
            raise failure

    def _targets(self) -> list[str]:
        if self._shard is None:
            return [self._target]
        compiles = [step for step in self._graph.steps if step.kind == "compile"]
        share = self._shard.share_of((step.source for step in compiles), self._plan.project.root)
        objects = (step.main_output for step in compiles if step.source in share)
        return [_GENERATED_TARGET, *(os.path.relpath(path, self._folder) for path in objects)]

    def _make_pass(
        self, reason: Reason | None, checker: state.Checker, repeated: _Stale, started: int
    ) -> BuildError | None:
        from opforge.compile import launching
        from opforge.compile.operator_headers import OperatorHeaderWatch

        plan, graph, records = self._plan, self._graph, self._records
        with self._timeline.phase("check and configure"):
            if reason:
                self._narrator.announce("configure", reason)
                compiles = [step for step in graph.steps if step.kind == "compile"]
                graph.configure(checker, state.files_in(records.rows(compiles)), self._context)
                folder.publish_compile_commands(plan)  # an editor needs them most after a failure
            self._discard([*repeated, *records.stale(graph.steps, self._checker())])
        try:
            headers, first = OperatorHeaderWatch(plan, graph.steps, records), self._commands_again()
            if first or headers.may_change:
                self._build(first or [_GENERATED_TARGET], started, self._context)
                if headers.may_change:
                    headers.spare_unconcerned()
                stale = records.stale(graph.steps, self._checker())
                self._discard([item for item in stale if item[0].kind == "compile"])
            records.spare_touched(graph.steps)
            with launching.attended(plan, self._narrator, self._timeline, self._context) as more:
                self._build(self._targets(), started, self._context.with_variables(more))
        except BuildError as failure:
            return failure
        return None

    def _commands_again(self) -> list[str]:
        """Their outputs stay meanwhile, so that their readers run only if those change."""
        from opforge.compile.ninja import run

        steps, self._has_repeated = self._graph.steps_to_run_again * (not self._has_repeated), True
        for step in steps:
            self._narrator.expect(step, Reason("its inputs cannot be known"))
            run.forget_command(self._folder, step.main_output)
        return [step.main_output.removeprefix(f"{self._folder}/") for step in steps]

    def _discard(self, stale: _Stale) -> None:
        for step, reason in stale:
            is_waiting = step.kind == "compile" and not os.path.exists(step.main_output)
            self._narrator.expect(step, reason, unless_known=is_waiting)
            self._records.discard(step)

    def _build(self, targets: list[str], started: int, context: Context) -> None:
        from opforge.compile.ninja import run

        steps, narrator, begun = self._graph.steps, self._narrator, time.monotonic()
        shown = (
            run.commands_by_output(self._folder, context.environ)
            if context.log.shows_commands
            else {}
        )
        narrator.follow(steps, shown)
        before = {step.main_output: files.signature(step.main_output) for step in steps}
        waiting = [step for step in steps if before[step.main_output] is None]
        for step in waiting:
            narrator.expect(step, UNFINISHED, unless_known=True)
        compiles = [step for step in waiting if step.kind == "compile"]
        compiles.sort(key=lambda step: longest_first(step.source, self._settings))
        order = [step.main_output for step in compiles]
        run.build(self._folder, targets, self._plan.jobs.value, context, narrator.step_ended, order)
        made, ran = {path for step in steps for path in step.outputs}, []
        for step in steps:
            now = files.signature(step.main_output)
            if now and (now != before[step.main_output] or not self._records.of(step)):
                self._records.complete(step, made, started)
                ran.append(step)
        times = run.times_by_output(self._folder) if ran else {}
        for step in (step for step in ran if step.main_output in times):
            record, (start, end) = self._records.of(step), times[step.main_output]
            notes = record.notes if record else {}
            self._timeline.add(narrator.title(step), begun + start, begun + end, step, notes)
            if notes.get("lost"):
                context.log.warn(
                    f"{narrator.name(step.source)} will compile every time, because a file that "
                    "the compiler reports having read cannot be found"
                )

    def _left_stale(self, checker: state.Checker) -> _Stale:
        """Less the objects that another pass would not settle."""
        return [
            (step, reason)
            for step, reason in self._records.stale(self._built(), checker)
            if (record := self._records.of(step)) and not record.notes.get("lost")
        ]

    def _edited(self, started: int, before: set[state.Row], checker: state.Checker) -> list[str]:
        """The user's files that changed during a pass."""
        steps = self._graph.steps
        known = {*state.files_in(before), *(path for step in steps for path in step.inputs)}
        paths = {*state.changed_since(started, known), *checker.changes(self.rows - before)}
        paths -= {path for step in steps for path in step.outputs}
        return sorted(path for path in paths if not folder.is_built(path, self._folder))

    def _is_finished(self) -> bool:
        finished = Record.load(self._folder / "finished")
        if finished is None or self._target not in (finished.key, _PACKAGE_TARGET):
            return False
        return bool(finished.notes["outputs"] == self._outputs())

    def _finish(self) -> None:
        """Only a project's own CMake code can add a program that must run in every build."""
        from opforge.compile.ninja import run

        has_own_code, environ = self._plan.project.settings.cmake, self._context.environ
        if not (
            has_own_code and run.has_step_that_always_runs(self._folder, self._target, environ)
        ):
            Record(self._target, [], outputs=self._outputs()).save(self._folder / "finished")

    def _outputs(self) -> list[str]:
        return [step.main_output for step in self._built()]

    def _built(self) -> list[Step]:
        """The others are for another target, or ninja will run them anyway."""
        return [step for step in self._graph.steps if os.path.lexists(step.main_output)]

    def _checker(self) -> state.Checker:
        return state.Checker(self._settings.environ_for_records(self._context.environ))
