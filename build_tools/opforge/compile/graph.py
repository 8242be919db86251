"""Keeps the graph of build steps current, by running CMake whenever it might give another."""

from pathlib import Path
from typing import NamedTuple

from opforge.base.context import Context
from opforge.compile import folder
from opforge.compile.cmake import commands, configure, lists
from opforge.compile.cmake.project_code import KEPT_FOLDERS
from opforge.compile.narration import Narrator
from opforge.compile.ninja import manifest
from opforge.compile.ninja.deps_log import DepsLog
from opforge.compile.paths import is_built
from opforge.compile.staleness import reasons
from opforge.compile.state import Changes, FolderState
from opforge.compile.steps import Step


class Graph(NamedTuple):
    steps: list[Step]
    deps: DepsLog


class GraphKeeper:
    def __init__(self, state: FolderState, narrator: Narrator, context: Context) -> None:
        self._state, self._narrator, self._context = state, narrator, context
        self._plan, self._folder = state.plan, state.plan.build_dir
        self._has_configured = False

    def update(self, changes: Changes) -> Graph | None:
        """What CMake changes is added to `changes`. None if only an empty folder can be trusted."""
        changed, unreported, project_code = (
            changes.files,
            changes.unreported,
            self._state.project_code,
        )
        ledger, deps = self._state.ledger, DepsLog(self._folder)
        (cmake,) = unreported.added_to([configure.as_step(self._folder)])
        is_intact = all(path in ledger.entries and path not in changed for path in cmake.outputs)
        steps = unreported.added_to(manifest.read_steps(self._folder, deps)) if is_intact else []
        change = reasons.reason_to_configure(self._folder, cmake, steps, changed, ledger)
        change = change or changes.seen_by_cmake or unreported.reason_to_run(cmake)
        reason = change or (None if self._has_configured else project_code.reason_to_ask_again())
        if reason is None:
            return Graph(steps, deps)

        # It is among the inputs unless CMake's list of them is lost or damaged.
        top_file = str(self._folder / "CMakeLists.txt")
        code = {*cmake.inputs} - {top_file}
        is_same_code = is_intact and top_file in cmake.inputs and changed.isdisjoint(code)
        if project_code.has_run and not is_same_code and self._reads_undeclared_outputs(steps):
            return None
        generated = self.generated(steps)
        reasons.discard(cmake, self._folder)
        deps.remove_if_unreadable()
        self._narrator.announce("configure", reason)
        if self._plan.project.settings.cmake or project_code.has_run:
            project_code.run(self._context, afresh=change is not None)
        else:  # CMake's cache saves testing the compiler again
            configure.run(self._folder, self._context, forget_cache=not is_same_code, trace=None)
        self._has_configured = True
        folder.publish_compile_commands(self._plan)  # an editor needs them most when a build fails
        deps = DepsLog(self._folder)  # CMake has had it compacted
        new_steps = manifest.read_steps(self._folder, deps)
        known = {step.main_output for step in steps}
        if known and any(s.declares_no_output and s.main_output not in known for s in new_steps):
            return None  # what it writes may hide a header, or answer __has_include
        folder.remove_orphans(self._folder, steps, new_steps)
        changed |= ledger.changed()
        facts = commands.facts(self._folder, self._plan.toolchain.variables)
        unreported.after_configuring(facts, generated ^ self.generated(new_steps))
        return Graph(unreported.added_to(new_steps), deps)

    def generated(self, steps: list[Step]) -> set[str]:
        """What these steps and CMake write, apart from objects and libraries."""
        made = (path for step in steps if step.kind == "generate" for path in step.outputs)
        return {*made, *self._state.project_code.written}

    def _reads_undeclared_outputs(self, steps: list[Step]) -> bool:
        """Nothing tells whether changed CMake code still makes such a file."""
        ours = (f"{self._folder}/{name}" for name in lists.runtime_files(self._plan))
        read = {path for step in steps if step.kind == "compile" for path in step.inputs}
        return any(
            set(KEPT_FOLDERS).isdisjoint(Path(path).relative_to(self._folder).parts)
            for path in read.difference(self.generated(steps), ours)
            if is_built(path, self._folder)
        )
