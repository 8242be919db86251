"""The steps of a build folder. CMake runs whenever it might give others than last time."""

import os
from collections.abc import Iterable
from contextlib import suppress

from opforge.base import files
from opforge.base.context import Context, Environ
from opforge.compile import folder
from opforge.compile.cmake import lists
from opforge.compile.steps import Reason, Step
from opforge.inputs import state
from opforge.inputs.record import Record
from opforge.launcher.settings import LaunchSettings
from opforge.plan.model import BuildPlan

# CMake's own files, and downloads that would take long to fetch again.
_KEPT_FOLDERS = ("CMakeFiles", ".cmake", "_deps")
_FAILED = "failed"


class Graph:
    def __init__(self, plan: BuildPlan, settings: LaunchSettings, environ: Environ) -> None:
        self._plan, self._settings, self._folder = plan, settings, plan.build_dir
        self._file, self._top_file = self._folder / "configured", f"{self._folder}/CMakeLists.txt"
        self._record = Record.load(self._file)
        if self._record is None and (self._folder / "CMakeFiles").exists():
            folder.empty(plan, environ)  # nothing says what CMake has left there, as after a kill
        self._notes = self._record.notes if self._record else {}
        self.steps = [Step._make(row) for row in self._notes.get("steps", ())]

    @property
    def rows(self) -> list[state.Row]:
        return self._record.rows if self._record else []

    def reason_to_configure(self, checker: state.Checker) -> Reason | None:
        if self._record is None or self._record.key == _FAILED:
            return Reason("its last run failed" if self._record else "this is a new build folder")
        changed = checker.changes(self.rows)
        if self._top_file in changed:
            return Reason("the settings or the list of files changed")
        return Reason("changed", changed[0]) if changed else None

    @property
    def reason_to_ask_again(self) -> Reason | None:
        """For CMake code whose result cannot be known without running it."""
        files_that_run_programs = self._notes.get("programs", ())
        text = "runs a program, whose answer may change"
        return next((Reason(text, path) for path in files_that_run_programs), None)

    @property
    def steps_to_run_again(self) -> list[Step]:
        """Custom commands that have run before, and that do not tell what they read."""
        paths = self._notes.get("made_again", ())
        return [s for s in self.steps if s.main_output in paths and os.path.exists(s.main_output)]

    def configure(self, checker: state.Checker, read: Iterable[str], context: Context) -> None:
        """`read` are the files that the compiles have read."""
        from opforge.compile.cmake import checks, configure, custom_commands, observations
        from opforge.compile.ninja import manifest

        plan, has_own_code = self._plan, bool(self._plan.project.settings.cmake)
        environ = self._settings.environ_for_records(context.environ)
        changed = {*checker.changes(self.rows)}
        has_failed = self._record is None or self._record.key == _FAILED
        has_other_code = has_failed or bool(changed - {self._top_file})
        had_own_code = (self._folder / "project").exists()
        if had_own_code and has_other_code and self._has_undeclared_outputs(read):
            folder.empty(plan, context.environ)
        # Without a project's own code, CMake's cache only saves testing the compiler again.
        afresh = has_other_code or (bool(changed) and (has_own_code or had_own_code))
        written = set() if afresh else {*self._notes["written"]}
        # CMake's cache spares some of the code, so what that looked at still counts.
        rows = [] if afresh else [*self.rows]
        programs = set() if afresh else {*self._notes["programs"]}
        removed = self._remove(self._notes.get("written", ())) if afresh else {}
        self._file.write_bytes(b"")
        started, before = self._file.stat().st_ctime_ns, self._files()
        trace = self._folder / "trace.json" if has_own_code else None
        try:
            configure.run(self._folder, context, forget_cache=afresh, trace=trace)
            seen = observations.Observations(trace, plan.project, self._folder, context.environ)
            checks.refuse_code_for_another_gpu(plan, seen.scripts)
        finally:
            files.remove(self._folder / "trace.json")
            written |= self._files() - before - {*configure.outputs(self._folder)}
            self._save(_FAILED, [], written=sorted(written), steps=self._notes.get("steps", []))
        for path in written & removed.keys():  # or ninja would run every step that reads it
            digest, mtime = removed[path]
            if os.path.isfile(path) and files.sha256(path) == digest:
                os.utime(path, ns=(mtime, mtime))
        manifest.leave_depfiles_to_us(self._folder)
        old_steps, self.steps = self.steps, manifest.read_steps(self._folder)
        folder.remove_orphans(self._folder, old_steps, self.steps)
        inputs = [*configure.inputs(self._folder), *seen.files]
        rows = [state.renewed(row, environ) for row in rows]
        paths = [*inputs, *written, *configure.outputs(self._folder)]
        rows += [*seen.rows, *(state.describe(state.CONTENT, path) for path in {*paths})]
        sources = (path for path in inputs if not folder.is_built(path, self._folder))
        edited = {*state.changed_since(started, sources)} - seen.written
        rows += [*map(state.outdated, edited), *self._settings.declared_rows(is_link=False)]
        steps = [tuple(step) for step in self.steps]
        programs |= seen.programs
        again = custom_commands.with_unknown_inputs(plan, self.steps) if has_own_code else []
        notes = {"written": sorted(written), "programs": sorted(programs), "made_again": again}
        self._save("", rows, steps=steps, **notes)

    def _save(self, key: str, rows: list[state.Row], **notes: object) -> None:
        self._record = Record(key, dict.fromkeys(rows), **notes)
        self._notes = self._record.notes
        self._record.save(self._file)

    def _has_undeclared_outputs(self, read: Iterable[str]) -> bool:
        """Nothing tells whether changed CMake code still makes such a file."""
        known = {f"{self._folder}/{name}" for name in lists.runtime_files(self._plan)}
        known.update(self._notes.get("written", ()), *(step.outputs for step in self.steps))
        return any(
            {*_KEPT_FOLDERS}.isdisjoint(path.removeprefix(f"{self._folder}/").split("/"))
            for path in {*read} - known
            if folder.is_built(path, self._folder)
        )

    def _files(self) -> set[str]:
        found: set[str] = set()
        for parent, folders, names in os.walk(self._folder):
            folders[:] = [name for name in folders if name not in _KEPT_FOLDERS]
            found.update(f"{parent}/{name}" for name in names if not name.startswith("."))
        return found

    def _remove(self, paths: Iterable[str]) -> dict[str, tuple[str, int]]:
        """Returns the digest and the mtime that each had."""
        removed = {}
        for path in (path for path in paths if folder.is_really_built(path, self._folder)):
            with suppress(OSError):
                removed[path] = (files.sha256(path), files.mtime(path))
            with suppress(FileNotFoundError):
                os.unlink(path)
        return removed
