"""Brings a build folder up to date. ninja schedules the work; the ledger says what is stale."""

import sys
from collections import Counter
from dataclasses import dataclass, field

from opforge.base import files, log
from opforge.base.errors import BuildError
from opforge.compile import folder, tools
from opforge.compile.caches import compiler_cache
from opforge.compile.narration import Narrator
from opforge.compile.ninja import manifest as graph
from opforge.compile.ninja.deps_log import DepsLog
from opforge.compile.ninja.manifest import Step
from opforge.compile.staleness import headers
from opforge.compile.staleness import reasons as staleness
from opforge.compile.staleness.ledger import Ledger
from opforge.compile.staleness.recording import Recorder
from opforge.plan.planning import BuildPlan

_MOST_PASSES = 4
_PACKAGE_TARGET = "opforge-package"


@dataclass
class Outcome:
    ledger: Ledger
    steps: Counter[str] = field(default_factory=Counter)
    cache: Counter[str] = field(default_factory=Counter)


def build(plan: BuildPlan, header_listing: list[str], *, explain: bool = False) -> Outcome:
    folder.prepare(plan, header_listing)
    builder = _Builder(plan, header_listing, explain)
    for _ in range(_MOST_PASSES):
        if builder.bring_up_to_date():
            folder.publish_compile_commands(plan)
            return builder.outcome
    raise BuildError(
        "the sources keep changing during the build", fix="run it again when they rest"
    )


class _Builder:
    def __init__(self, plan: BuildPlan, header_listing: list[str], explain: bool) -> None:
        self.plan, self.headers = plan, header_listing
        self.folder = plan.build_dir
        self.target = "all" if plan.builds_tests else _PACKAGE_TARGET
        self.ledger = Ledger(self.folder)
        self.outcome = Outcome(self.ledger)
        self.narrator = Narrator(self.folder, plan.project.root, explain)

    def bring_up_to_date(self) -> bool:
        """False if files changed under the build, so that it needs another pass."""
        ledger, running = self.ledger, self.folder / "running"
        if was_killed := running.exists():
            tools.end_strays(self.folder)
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
            if reason := staleness.why(step, changed, ledger):
                self.narrator.expect(step, reason)
                staleness.discard(step)
        staleness.vouch_for_touched(self.folder, steps, deps)

        failure = None
        try:
            self._run_ninja(steps, recorder)
        except (BuildError, KeyboardInterrupt) as error:
            failure = error
        verdict = recorder.settle(succeeded=failure is None)
        ledger.headers = self.headers
        ledger.finished = [self.target, _PACKAGE_TARGET] if verdict.complete else []
        ledger.save()
        self.outcome.steps += verdict.steps
        for source in verdict.unwatched[:1]:
            log.warn(
                f"{self.narrator.name(source)} will compile every time: ninja misreads the path of "
                "a file in it, which has one of *^<>` or a symbolic link followed by .."
            )
        if isinstance(failure, KeyboardInterrupt):
            raise failure  # `running` stays, in case a compiler ignored the signal
        running.unlink()
        if verdict.edited:  # a failure may be that of a half-saved file, so it gets another pass
            log.say(
                f"{self.narrator.name(min(verdict.edited))} changed during the build", sys.stderr
            )
        elif failure:
            raise failure
        return not (verdict.edited or verdict.discarded)

    def _configured_graph(self, changed: set[str]) -> tuple[list[Step], DepsLog]:
        """Run CMake if need be. What that changes is added to `changed`."""
        ledger, configure = self.ledger, graph.configure_step(self.folder)
        is_intact = all(
            path in ledger.entries and path not in changed for path in configure.outputs
        )
        deps = DepsLog(self.folder)
        steps = graph.ninja_steps(self.folder, deps) if is_intact else []
        reason = staleness.why_configure(self.folder, configure, steps, changed, ledger)
        if self.plan.project.settings.cmake and ledger.headers != self.headers:
            reason = reason or staleness.Reason("files were added or removed")
        if reason is None:
            return steps, deps

        # CMake's cache saves testing the compiler again, but keeps whatever a project withdraws.
        ran_project_code = (self.folder / "project").exists()
        others = {*configure.inputs} - {str(self.folder / "CMakeLists.txt")}
        if ran_project_code or not is_intact or not others or not changed.isdisjoint(others):
            files.remove(self.folder / "CMakeCache.txt")
        staleness.discard(configure)
        files.remove(self.folder / graph.CMAKE_REPLIES)  # CMake would not mend a damaged one
        deps.remove_if_unreadable()
        self.narrator.announce("configure", reason)
        tools.configure(self.folder)
        folder.publish_compile_commands(self.plan)  # an editor needs them most when a build fails
        changed |= ledger.changed()
        deps = DepsLog(self.folder)  # CMake has had it compacted
        new_steps = graph.ninja_steps(self.folder, deps)
        folder.remove_orphans(self.folder, steps, new_steps)
        return new_steps, deps

    def _run_ninja(self, steps: list[Step], recorder: Recorder) -> None:
        recorder.note_outputs(steps)
        self.narrator.follow(steps)
        with compiler_cache.in_use(self.plan, self.outcome.cache) as settings:
            tools.build(self.plan, self.target, settings, self.narrator.step_ended)
