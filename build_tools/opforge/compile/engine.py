"""Brings a build folder up to date. ninja schedules the work; the ledger says what is stale."""

from collections import Counter

from opforge.base.context import Context
from opforge.base.errors import BuildError
from opforge.codegen import edges
from opforge.compile import folder, helper_libraries, programs
from opforge.compile.caches import compiler_cache
from opforge.compile.cmake import configure, lists
from opforge.compile.narration import Narrator
from opforge.compile.ninja import manifest, run
from opforge.compile.ninja.deps_log import DepsLog
from opforge.compile.result import BuildResult
from opforge.compile.staleness import headers, reasons
from opforge.compile.staleness.ledger import Ledger
from opforge.compile.staleness.recording import Recorder
from opforge.compile.steps import Step, StepKind
from opforge.plan.model import BuildPlan

_MOST_PASSES = 4
_PACKAGE_TARGET = "opforge-package"


def build(
    plan: BuildPlan, header_listing: list[str], context: Context, *, explain: bool
) -> BuildResult:
    folder.prepare(plan, header_listing)
    build_run = _BuildRun(plan, header_listing, context, explain)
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
    def __init__(
        self, plan: BuildPlan, header_listing: list[str], context: Context, explain: bool
    ) -> None:
        self.plan, self.headers, self.context = plan, header_listing, context
        self.folder = plan.build_dir
        self.target = "all" if plan.builds_tests else _PACKAGE_TARGET
        self.ledger = Ledger(self.folder)
        self.steps_run: Counter[StepKind] = Counter()
        self.cache_counts: Counter[str] = Counter()
        self.narrator = Narrator(plan, context.log, explain=explain)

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
        ledger, running = self.ledger, self.folder / "running"
        if was_killed := running.exists():
            programs.kill_leftovers(self.folder)
        changed = ledger.changed()
        is_complete = self.target in ledger.finished and ledger.headers == self.headers
        if is_complete and not changed and not was_killed:
            if ledger.rewritten:
                ledger.save()
            return True

        running.touch()
        recorder = Recorder(self.folder, ledger, started=running.stat().st_ctime_ns)
        steps, deps = self._configured_graph(changed)
        changed |= headers.affected(steps, set(self.headers) ^ set(ledger.headers))
        if was_killed:  # it may have compiled other text, with other includes, to the same bytes
            changed |= {path for path in ledger.rewritten if path in deps}
        for step in steps:
            if reason := reasons.reason_to_run(step, changed, ledger):
                self.narrator.expect(step, reason)
                reasons.discard(step)
        reasons.refresh_unchanged_outputs(self.folder, steps, deps, self.context.environ)

        failure = None
        try:
            self._run_ninja(steps, recorder)
        except (BuildError, KeyboardInterrupt) as error:
            failure = error
        verdict = recorder.update_ledger(succeeded=failure is None)
        ledger.headers = self.headers
        ledger.finished = [self.target, _PACKAGE_TARGET] if verdict.complete else []
        ledger.save()
        self.steps_run += verdict.steps
        for source in verdict.unwatched[:1]:
            self.context.log.warn(
                f"{self.narrator.name(source)} will compile every time: ninja misreads the path of "
                "a file in it, which has one of *^<>` or a symbolic link followed by .."
            )
        if isinstance(failure, KeyboardInterrupt):
            raise failure  # `running` stays, in case a compiler ignored the signal
        running.unlink()
        if verdict.edited:  # a failure may be that of a half-saved file, so it gets another pass
            edited = self.narrator.name(min(verdict.edited))
            self.context.log.diagnostic(f"{edited} changed during the build")
        elif failure:
            raise failure
        return not (verdict.edited or verdict.discarded)

    def _configured_graph(self, changed: set[str]) -> tuple[list[Step], DepsLog]:
        """Run CMake if need be. What that changes is added to `changed`."""
        ledger, cmake_step = self.ledger, configure.as_step(self.folder)
        is_intact = all(
            path in ledger.entries and path not in changed for path in cmake_step.outputs
        )
        deps = DepsLog(self.folder)
        steps = manifest.read_steps(self.folder, deps) if is_intact else []
        reason = reasons.reason_to_configure(self.folder, cmake_step, steps, changed, ledger)
        if self.plan.project.settings.cmake and ledger.headers != self.headers:
            reason = reason or reasons.Reason("files were added or removed")
        if reason is None:
            return steps, deps

        # CMake's cache saves testing the compiler again, but keeps whatever a project withdraws.
        ran_project_code = (self.folder / "project").exists()
        others = {*cmake_step.inputs} - {str(self.folder / "CMakeLists.txt")}
        only_lists_changed = is_intact and bool(others) and changed.isdisjoint(others)
        reasons.discard(cmake_step)
        deps.remove_if_unreadable()
        self.narrator.announce("configure", reason)
        forget_cache = ran_project_code or not only_lists_changed
        configure.run(self.folder, self.context, forget_cache=forget_cache)
        folder.publish_compile_commands(self.plan)  # an editor needs them most when a build fails
        changed |= ledger.changed()
        deps = DepsLog(self.folder)  # CMake has had it compacted
        new_steps = manifest.read_steps(self.folder, deps)
        folder.remove_orphans(self.folder, steps, new_steps)
        return new_steps, deps

    def _run_ninja(self, steps: list[Step], recorder: Recorder) -> None:
        recorder.note_outputs(steps)
        self.narrator.follow(steps)
        with compiler_cache.in_use(self.plan, self.cache_counts, self.context.environ) as variables:
            context, jobs = self.context.with_variables(variables), self.plan.jobs.value
            run.build(self.folder, self.target, jobs, context, self.narrator.step_ended)
