"""Brings a build folder up to date. ninja schedules the work; the ledger says what is stale."""

import os
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from opforge import files, log
from opforge.compile import cmake_project, compiler_cache, graph, headers, tools
from opforge.compile.deps_log import DepsLog
from opforge.compile.graph import Step
from opforge.compile.ledger import Ledger
from opforge.errors import BuildError
from opforge.plan import BuildPlan

_MOST_PASSES = 4
_MOST_BUILD_FOLDERS = 12
_PACKAGE_TARGET = "opforge-package"


@dataclass
class Outcome:
    ledger: Ledger
    steps: Counter[str] = field(default_factory=Counter)
    cache: Counter[str] = field(default_factory=Counter)


def build(plan: BuildPlan, header_listing: list[str], *, explain: bool = False) -> Outcome:
    builder = _Builder(plan, header_listing, explain)
    for _ in range(_MOST_PASSES):
        if builder.is_current():
            builder.publish_compile_commands()
            return builder.outcome
        builder.run()
    raise BuildError(
        "the sources keep changing during the build", fix="run it again when they rest"
    )


class _Builder:
    def __init__(self, plan: BuildPlan, header_listing: list[str], explain: bool) -> None:
        self.plan, self.headers, self.explain = plan, header_listing, explain
        self.folder = plan.build_dir
        self.target = "all" if plan.builds_tests else _PACKAGE_TARGET
        self.ledger = Ledger(self.folder)
        self.outcome = Outcome(self.ledger)
        self.reasons: dict[str, str] = {}
        self._write_build_files()

    def is_current(self) -> bool:
        ledger = self.ledger
        if self.target not in ledger.finished or ledger.headers != self.headers or ledger.changed():
            return False
        if ledger.has_new_signatures:
            ledger.save()
        return True

    def run(self) -> None:
        running = self.folder / "running"
        if running.exists():
            tools.end_strays(self.folder)
        running.touch()
        started = running.stat().st_ctime_ns  # the file system's clock, as the sources have it
        changed = self.ledger.changed()
        signatures = {path: files.signature(path) for path in self.ledger.entries}
        if self._configure(changed):
            changed |= self.ledger.changed()
            self.publish_compile_commands()  # an editor needs them most when the build fails
        deps = DepsLog(self.folder)
        steps = graph.ninja_steps(self.folder, deps)
        self._discard_stale(steps, changed | self._hidden_headers(steps))
        self._vouch_for_touched(steps, deps)
        before = {step.outputs[0]: files.signature(step.outputs[0]) for step in steps}
        counters = compiler_cache.counters(self.plan)
        succeeded = False
        try:
            self._run_ninja(steps)
            succeeded = True
        finally:
            self._record(before, signatures, started, succeeded)
        running.unlink()
        self.outcome.cache += compiler_cache.counters(self.plan) - counters

    def _write_build_files(self) -> None:
        """The ledger watches these like any other input."""
        content: dict[str, str | bytes] = {
            "CMakeLists.txt": cmake_project.render(self.plan),
            cmake_project.LAUNCHER: compiler_cache.launcher_script(self.plan, self.headers),
            graph.CMAKE_QUERY: "",
            **cmake_project.runtime_files(),
        }
        if not self.folder.exists():
            self._evict_old_folders()
        for name, text in content.items():
            files.write_if_changed(self.folder / name, text)
        os.utime(self.folder)  # for eviction
        # Through a link, commands are the same wherever torch is installed, and caches hit.
        link, torch = self.folder / "torch", self.plan.machine.target.torch.prefix
        if os.path.realpath(link) != os.path.realpath(torch):
            files.remove(link)
            link.symlink_to(torch)

    def _evict_old_folders(self) -> None:
        folders = [launcher.parent for launcher in self.folder.parent.glob("*/launcher.sh")]
        folders.sort(key=lambda folder: folder.stat().st_mtime_ns, reverse=True)
        for folder in folders[_MOST_BUILD_FOLDERS - 1 :]:
            files.remove(folder)

    def _configure(self, changed: set[str]) -> bool:
        step = graph.configure_step(self.folder)
        reason = self._why_stale(step, changed) if step.inputs else "this is a new build folder"
        if self.plan.project.settings.cmake and self.ledger.headers != self.headers:
            reason = reason or "files were added or removed"
        if reason:
            files.remove(self.folder / "build.ninja")
            self._announce("configure", reason)
            tools.configure(self.folder)
        return reason is not None

    def publish_compile_commands(self) -> None:
        source, copy = self.folder / "compile_commands.json", self.plan.project.compile_commands
        files.write_if_changed(copy, source.read_bytes())

    def _hidden_headers(self, steps: list[Step]) -> set[str]:
        names = {os.path.basename(path) for path in set(self.headers) ^ set(self.ledger.headers)}
        inputs = {path for step in steps for path in step.inputs} if names else ()
        return headers.affected_by(names, inputs, self.plan.project.root)

    def _why_stale(self, step: Step, changed: set[str]) -> str | None:
        for output in step.outputs:
            if output not in self.ledger.entries:
                return "it has not been built here yet"
            if output in changed:
                return f"{self._shown(output)} is missing or was altered"
        if changed.isdisjoint(step.inputs):
            return None
        culprit = next(path for path in step.inputs if path in changed)
        if culprit == str(self.folder / "CMakeLists.txt"):
            return "the settings or the list of files changed"
        return f"{self._shown(culprit)} changed"

    def _discard_stale(self, steps: list[Step], changed: set[str]) -> None:
        for step in steps:
            if reason := self._why_stale(step, changed):
                self.reasons[step.outputs[0]] = reason
                # The other outputs stay: if they come out the same, their readers need not run.
                _discard(step.outputs[0])

    def _vouch_for_touched(self, steps: list[Step], deps: DepsLog) -> None:
        """Make ninja accept the objects whose inputs are newer, but have the same content."""
        mtimes = {path: _mtime(path) for path in self.ledger.entries}
        vouched = {}
        for step in steps:
            output = step.outputs[0]
            if mtimes.get(output) and mtimes[output] == deps.mtime(output):
                newest = max(mtimes.get(path, 0) for path in step.inputs)
                if newest > mtimes[output]:
                    os.utime(output, ns=(newest, newest))
                    vouched[output] = newest
        if vouched:
            deps.record_mtimes(vouched)
            tools.restat(self.folder, [os.path.relpath(path, self.folder) for path in vouched])

    def _run_ninja(self, steps: list[Step]) -> None:
        by_output = {step.outputs[0]: step for step in steps}

        def announce(count: str, description: str) -> None:
            name = description.partition(" object ")[2] or description.rpartition(" ")[2]
            step = by_output.get(f"{self.folder}/{name}") or by_output.get(
                f"{self.folder}/{name}.stamp"
            )
            reason = self.reasons.get(step.outputs[0]) if step else None
            title = self._title(step) if step and step.kind != "generate" else description
            self._announce(f"[{count}] {title}", reason or "its command or an earlier step changed")

        tools.build(self.plan, self.target, announce)

    def _record(
        self,
        before: dict[str, str | None],
        signatures: dict[str, str | None],
        started: int,
        succeeded: bool,
    ) -> None:
        """Restore the ledger's invariant, discarding each output for which it may not hold."""
        deps = DepsLog(self.folder)
        if succeeded:
            deps.require_readable()
        steps = [graph.configure_step(self.folder), *graph.ninja_steps(self.folder, deps)]
        old_digests = {path: entry[1] for path, entry in self.ledger.entries.items()}
        outputs = {path for step in steps for path in step.outputs}
        inputs = {path for step in steps for path in step.inputs}
        self.ledger.record(sorted(inputs | outputs))
        sources = (path for path in inputs - outputs if not path.startswith(f"{self.folder}/"))
        edited = {path for path in sources if _was_edited(path, signatures, started)}
        renewed = {p for p, entry in self.ledger.entries.items() if old_digests.get(p) != entry[1]}
        complete = succeeded
        for step in steps:
            output = step.outputs[0]
            if output not in self.ledger.entries:
                continue
            ran = step.kind != "configure" and files.signature(output) != before.get(output)
            if ran:  # after a failure, only ninja's record of a compile proves that it ended well
                trusted = succeeded or deps.mtime(output) == _mtime(output)
            else:
                trusted = step.kind == "configure" or renewed.isdisjoint(step.inputs)
            self.outcome.steps[step.kind] += ran
            if not trusted or not edited.isdisjoint(step.inputs):
                _discard(output)
                del self.ledger.entries[output]
                complete = False
        self.ledger.headers = self.headers
        self.ledger.finished = [self.target, _PACKAGE_TARGET] if complete else []
        self.ledger.save()
        if edited and succeeded:
            log.say(f"{self._shown(min(edited))} changed during the build", sys.stderr)

    def _announce(self, title: str, reason: str) -> None:
        if self.explain:
            log.say(f"  {title}: {reason}")
        else:
            log.progress(title)

    def _title(self, step: Step) -> str:
        if step.kind == "link":
            return f"link {self._shown(step.outputs[0]).removeprefix('package/')}"
        levels = [name for name in ("avx2", "avx512") if f".{name}.dir/" in step.outputs[0]]
        return f"compile {self._shown(step.inputs[0])}" + "".join(f" ({n})" for n in levels)

    def _shown(self, path: str) -> str:
        return path.removeprefix(f"{self.folder}/").removeprefix(f"{self.plan.project.root}/")


def _was_edited(path: str, signatures: dict[str, str | None], started: int) -> bool:
    if path in signatures:
        return files.signature(path) != signatures[path]
    try:
        return started <= os.stat(path).st_ctime_ns <= time.time_ns()
    except OSError:
        return False


def _mtime(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def _discard(output: str) -> None:
    with suppress(FileNotFoundError, IsADirectoryError):
        os.unlink(output)
