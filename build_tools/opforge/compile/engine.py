"""Brings a build folder up to date. ninja schedules the work; the ledger says what is stale."""

from collections import Counter
from pathlib import Path

from opforge.base import files
from opforge.base.context import Context
from opforge.base.errors import BuildError
from opforge.codegen import edges
from opforge.compile import folder, helper_libraries, programs
from opforge.compile.caches import compiler_cache, key
from opforge.compile.cmake import lists
from opforge.compile.cmake.project_code import ProjectCode
from opforge.compile.graph import Graph, GraphKeeper
from opforge.compile.narration import Narrator
from opforge.compile.ninja import run
from opforge.compile.result import BuildResult
from opforge.compile.staleness import reasons
from opforge.compile.staleness.ledger import Ledger
from opforge.compile.staleness.recording import Recorder, Verdict, objects_with_lost_inputs
from opforge.compile.staleness.unreported import UnreportedInputs
from opforge.compile.steps import Step, StepKind
from opforge.plan.model import BuildPlan

_MOST_PASSES = 4
_PACKAGE_TARGET = "opforge-package"


def build(plan: BuildPlan, placed: set[Path], context: Context, *, explain: bool) -> BuildResult:
    """`placed` are the copies that an earlier build put into the source tree."""
    build_run = _BuildRun(plan, {str(path) for path in placed}, context, explain)
    for _ in range(_MOST_PASSES):
        if build_run.bring_up_to_date():
            folder.publish_compile_commands(plan)
            return build_run.result()
    raise BuildError(
        "the sources keep changing during the build", fix="run it again when they rest"
    )


def inputs_of_last_build(plan: BuildPlan) -> dict[str, str]:
    """The files outside the build folder that it read, each with the signature that it saw."""
    entries, built = Ledger(plan.build_dir).entries, f"{plan.build_dir}/"
    return {path: entry.signature for path, entry in entries.items() if not path.startswith(built)}


class _BuildRun:
    def __init__(self, plan: BuildPlan, placed: set[str], context: Context, explain: bool) -> None:
        self.plan, self.placed, self.context = plan, placed, context
        self.folder = plan.build_dir
        self.target = "all" if plan.builds_tests else _PACKAGE_TARGET
        self.running = self.folder / "running"
        self.was_killed = self.running.exists()
        if self.was_killed:
            programs.kill_leftovers(self.folder)
        if ProjectCode(plan).left_unknown_files:
            files.remove(self.folder)
        self.steps_run: Counter[StepKind] = Counter()
        self.cache_counts: Counter[str] = Counter()
        self.narrator = Narrator(plan, context.log, explain=explain)
        self._open_folder()

    def result(self) -> BuildResult:
        project = self.plan.project
        outputs = {library.file: lists.output_of(library) for library in self.plan.libraries}
        for edge in edges.of(project):
            outputs |= edge.shipped
        built = {member: self.folder / output for member, output in outputs.items()}
        return BuildResult(
            files=built | helper_libraries.find(self.plan),
            source_digests=self.ledger.digests_below(project.root, skipped=project.build_root),
            steps=self.steps_run,
            cache=self.cache_counts,
        )

    def bring_up_to_date(self) -> bool:
        """False if files changed under the build, so that it needs another pass."""
        ledger, environ = self.ledger, self.context.environ
        changed = ledger.changed()
        unreported = UnreportedInputs(self.plan, ledger, self.placed, environ)
        observed = self.graph_keeper.project_code.reason_to_run(environ)
        is_complete = self.target in ledger.finished and not self.was_killed
        if is_complete and not (changed or unreported.affect_the_build or observed):
            if ledger.rewritten or unreported.differ_from_notes:
                unreported.write_notes()
                ledger.save()
            return True

        self.running.touch()
        recorder = Recorder(self.folder, ledger, self.running.stat().st_ctime_ns, environ)
        graph = self.graph_keeper.update(changed, unreported, observed)
        if graph is None:
            files.remove(self.folder)
            self._open_folder()
            return False
        self._discard_stale_outputs(graph, changed, unreported)
        failure = None
        try:
            self._run_ninja(graph.steps, recorder, unreported)
        except (BuildError, KeyboardInterrupt) as error:
            failure = error
        verdict = self._record(recorder, unreported, succeeded=failure is None)
        if isinstance(failure, KeyboardInterrupt):
            raise failure  # `running` stays, in case a compiler ignored the signal
        self.running.unlink()
        self.was_killed = False
        if verdict.edited:  # a failure may be that of a half-saved file, so it gets another pass
            edited = self.narrator.name(min(verdict.edited))
            self.context.log.diagnostic(f"{edited} changed during the build")
        elif failure and not verdict.embedding:
            raise failure
        return not (verdict.edited or verdict.discarded or verdict.embedding)

    def _open_folder(self) -> None:
        folder.prepare(self.plan)
        self.ledger = Ledger(self.folder)
        self.graph_keeper = GraphKeeper(self.plan, self.ledger, self.narrator, self.context)

    def _discard_stale_outputs(
        self, graph: Graph, changed: set[str], unreported: UnreportedInputs
    ) -> None:
        changed |= objects_with_lost_inputs(self.ledger, graph.deps)
        if self.was_killed:
            # It may have compiled other text, with other includes, to the same bytes.
            changed |= {path for path in self.ledger.rewritten if path in graph.deps}
        for step in graph.steps:
            hidden = unreported.reason_to_run(step)
            if reason := reasons.reason_to_run(step, changed, self.ledger) or hidden:
                self.narrator.expect(step, reason)
                reasons.discard(step)
        reasons.refresh_unchanged_outputs(
            self.folder, graph.steps, graph.deps, self.context.environ
        )

    def _run_ninja(
        self, steps: list[Step], recorder: Recorder, unreported: UnreportedInputs
    ) -> None:
        recorder.note_outputs(steps)
        self.narrator.follow(steps)
        plan, environ = self.plan, self.context.environ

        def surroundings() -> str:
            return key.surroundings(plan, unreported, self.graph_keeper.generated(steps), environ)

        with compiler_cache.in_use(plan, surroundings, self.cache_counts, environ) as variables:
            context = self.context.with_variables(variables)
            run.build(self.folder, self.target, plan.jobs.value, context, self.narrator.step_ended)

    def _record(
        self, recorder: Recorder, unreported: UnreportedInputs, *, succeeded: bool
    ) -> Verdict:
        """Leaves in `embedding` only the steps that must run again, because a cache took part."""
        ledger = self.ledger
        verdict = recorder.update_ledger(unreported.added_to, succeeded=succeeded)
        unmarked = [
            step for step in verdict.embedding if compiler_cache.bypass_for(step.main_output)
        ]
        verdict.embedding = unmarked if self.plan.toolchain.cache_program else []
        for step in verdict.embedding:
            reasons.discard(step)
            ledger.entries.pop(step.main_output, None)
        unreported.after_building(verdict.read)
        unreported.write_notes()
        is_final = verdict.complete and not verdict.embedding and not self._always_has_work()
        ledger.finished = [self.target, _PACKAGE_TARGET] if is_final else []
        ledger.save()
        self.steps_run += verdict.steps
        for source in verdict.unwatched[:1]:
            self.context.log.warn(
                f"{self.narrator.name(source)} will compile every time, because a file that the "
                "compiler reports having read cannot be found"
            )
        return verdict

    def _always_has_work(self) -> bool:
        """Only a project's own CMake code can add a program that must run in every build."""
        if not self.plan.project.settings.cmake:
            return False
        asks_again = self.graph_keeper.project_code.reason_to_ask_again() is not None
        return asks_again or run.has_step_that_always_runs(
            self.folder, self.target, self.context.environ
        )
