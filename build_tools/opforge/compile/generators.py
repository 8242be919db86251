"""Runs the project's generator scripts whose outputs may be stale.

CMake must be told every source, and only a script knows which it writes. So the scripts are the
edges of a small ninja graph of their own, which runs first. Each has a record of what it read.
"""

import os
import shlex

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import BuildError, MissingInputError
from opforge.compile import programs, scripts
from opforge.compile.narration import Narrator
from opforge.compile.steps import Reason
from opforge.inputs import state
from opforge.inputs.record import Record
from opforge.inputs.watcher import is_project_code
from opforge.plan.model import EXTERNAL_FOLDER, BuildPlan
from opforge.project.inputs import declared_inputs

_RECORDS = f"{EXTERNAL_FOLDER}/.records"
_MOST_RUNS = 3


def update(plan: BuildPlan, context: Context, *, explain: bool) -> tuple[int, list[state.Row]]:
    """Returns how many ran, and what they all read."""
    context = context.with_variables(_variables(plan))
    environ = programs.variables(plan.build_dir / _RECORDS, context.environ)
    generators = [_Generator(plan, name, environ) for name in plan.generators]
    stale = {item: reason for item in generators if (reason := item.reason_to_run())}
    count = len(stale)
    for _ in range(_MOST_RUNS):
        if stale:
            _run(plan, stale, Narrator(plan, context.log, explain=explain), context)
            edited = ((item, item.save()) for item in stale)
            stale = {item: Reason("changed meanwhile", path) for item, path in edited if path}
    for item, reason in stale.items():
        raise BuildError(
            f"{reason.path} keeps changing while the generator '{item.name}' runs",
            fix=f"let the script write only into {{{item.name}}}",
        )
    return count, [row for item in generators if item.record for row in item.record.rows]


class _Generator:
    def __init__(self, plan: BuildPlan, name: str, environ: Environ) -> None:
        self.name, self.output = name, plan.build_dir / EXTERNAL_FOLDER / name
        self._file, self._environ = plan.build_dir / _RECORDS / name, environ
        self.report, self.record = self._file.with_suffix(".json"), Record.load(self._file)
        runner = process.tool_module("opforge.inputs.script", plan.target.python.executable)
        self.command = [*runner, str(self.report), *plan.generators[name]]
        self._build_folders = (f"{plan.project.build_root}/", f"{plan.project.real_build_root}/")
        self._packages = tuple(f"{self.output.parent}/{name}/" for name in plan.external_links)
        self._root, self._declared = plan.project.root, declared_inputs(plan.project)
        self._key = state.fingerprint(self.command, self._declared)

    def reason_to_run(self) -> Reason | None:
        return scripts.reason_to_run(self.record, self._key, state.Checker(self._environ))

    def discard(self) -> None:
        """What comes out the same compiles nothing, because content decides that."""
        for path in (self._file, self.report, self.output):
            files.remove(path)
        self.output.mkdir()

    @property
    def has_succeeded(self) -> bool:
        return self.report.is_file() and b'"succeeded": true' in self.report.read_bytes()

    def save(self) -> str | None:
        """Returns a file that was edited while the script ran."""
        if not self.has_succeeded:
            raise BuildError(
                f"the generator '{self.name}' left Python without returning",
                fix="end the script normally, or with sys.exit()",
            )
        report = scripts.ScriptReport(self.report, self._environ)
        report.rows = [row for row in report.rows if self._counts(state.path_of(row))]
        loaded = (state.path_of(row) for row in report.rows if row.startswith(state.STAMP))
        report.unknown_programs += [p for p in loaded if p.endswith(".so") and is_project_code(p)]
        rows = [state.describe(state.CONTENT, path) for path in self._declared]
        for folder, _, names in os.walk(self.output):
            rows.append(state.describe(state.LISTING, folder))
            report.written.update(f"{folder}/{name}" for name in names)
        self.record = report.as_record(self._key, rows)
        self.record.save(self._file)
        return scripts.changed_meanwhile(self.record, self._root, self._environ)

    def _counts(self, path: str) -> bool:
        """Of the build folders, only what leads to a package."""
        is_package = f"{path}/".startswith(self._packages) or "/site-packages" in path
        return is_package or not f"{path}/".startswith(self._build_folders)


def _variables(plan: BuildPlan) -> dict[str, str]:
    """The flags as they were decided. A fixed hash seed keeps the order of sets, for the caches."""
    variables = {name: str(int(switch.on)) for name, switch in plan.flags.items()}
    if toolkit := plan.toolchain.toolkit:
        variables[toolkit.accelerator.architectures_option] = " ".join(plan.architectures.names)
    return variables | {"PYTHONHASHSEED": "0"}


def _run(
    plan: BuildPlan, stale: dict[_Generator, Reason], narrator: Narrator, context: Context
) -> None:
    from opforge.compile.ninja import run

    folder = plan.build_dir / _RECORDS
    folder.mkdir(parents=True, exist_ok=True)
    programs.kill_leftovers(folder)
    commands = {}
    for generator in stale:
        generator.discard()
        enter = shlex.join(["cd", str(plan.project.root)])
        commands[generator.name] = f"{enter} && {shlex.join(generator.command)}"
    reasons = {generator.name: reason for generator, reason in stale.items()}
    run.write_independent_steps(folder, commands)

    def announce(count: str, name: str) -> None:
        narrator.announce(f"[{count}] generate {name}", reasons[name])
        context.log.command(commands[name])

    try:
        run.build(folder, ["all"], plan.jobs.value, context, announce)
    except BuildError as problem:
        failed = next(generator for generator in stale if not generator.has_succeeded)
        raise MissingInputError(f"the generator '{failed.name}' failed", fix=problem.fix) from None
