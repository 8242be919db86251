"""Runs the project's generator scripts whose outputs may be stale.

CMake must be told every source, and only a script knows which it writes. So the scripts are the
edges of a small ninja graph of their own, which runs first. Each has a record of what it read.
"""

import os
import shlex

from opforge.base import files
from opforge.base.context import Context, Environ
from opforge.base.errors import BuildError, MissingInputError
from opforge.compile import programs
from opforge.compile.narration import Narrator
from opforge.compile.paths import GENERATOR_RECORDS
from opforge.compile.staleness.script_record import RUNNER, ScriptRecord
from opforge.compile.steps import Reason
from opforge.plan.model import EXTERNAL_FOLDER, BuildPlan
from opforge.project.inputs import declared_inputs

_MOST_RUNS = 3


def update(plan: BuildPlan, context: Context, *, explain: bool) -> tuple[int, dict[str, str]]:
    """Returns how many ran, and the SHA-256 of the project's files that they all read."""
    project, records = plan.project, plan.build_dir / EXTERNAL_FOLDER / GENERATOR_RECORDS
    context = context.with_variables(_variables(plan))
    environ = programs.variables(records, context.environ)
    generators = [_Generator(plan, name, environ) for name in plan.generators]
    stale = {item: reason for item in generators if (reason := item.reason_to_run())}
    count = len(stale)
    for _ in range(_MOST_RUNS):
        if stale:
            started = _run(plan, stale, Narrator(plan, context.log, explain=explain), context)
            edited = {item: item.save(started) for item in stale}
            stale = {
                item: Reason("changed meanwhile", path) for item, path in edited.items() if path
            }
    if stale:
        item, reason = next(iter(stale.items()))
        raise BuildError(
            f"{reason.path} keeps changing while the generator '{item.name}' runs",
            fix=f"let the script write only into {{{item.name}}}",
        )
    ledgers = (
        item.record.ledger.digests_below(project.root, project.build_root) for item in generators
    )
    digests = {path: digest for found in ledgers for path, digest in found.items()}
    return count, {path: digests[path] for path in digests if "/site-packages/" not in path}


class _Generator:
    def __init__(self, plan: BuildPlan, name: str, environ: Environ) -> None:
        self.name, self.output = name, plan.build_dir / EXTERNAL_FOLDER / name
        self.record = ScriptRecord(self.output.parent / GENERATOR_RECORDS / name, environ)
        self.command = [plan.target.python.executable, "-B", str(RUNNER), str(self.record.report)]
        self.command += plan.generators[name]
        self._packages = tuple(f"{self.output.parent}/{name}/" for name in plan.external_links)
        self._build_folders = (f"{plan.project.build_root}/", f"{plan.project.real_build_root}/")
        self._declared = declared_inputs(plan.project)
        self._question = (self.command, self._declared)

    def reason_to_run(self) -> Reason | None:
        if self.record.programs:
            return Reason("it runs a program, whose answer may change")
        return self.record.reason_to_run(self._question)

    def discard(self) -> None:
        """What comes out the same compiles nothing, because content decides that."""
        self.record.forget()
        files.remove(self.output)
        self.output.mkdir()

    def save(self, started: int) -> str | None:
        """Returns a file that was edited while the script ran, and then saves nothing."""
        if not self.record.report.is_file():
            raise BuildError(
                f"the generator '{self.name}' left Python without returning",
                fix="end the script normally, or with sys.exit()",
            )
        rows = [("read", path) for path in self._declared]
        for folder, _, names in os.walk(self.output):
            rows += [("listed", folder), *(("kept", f"{folder}/{name}") for name in names)]
        return self.record.save(self._question, started, self._counts, rows)

    def _counts(self, path: str) -> bool:
        """Of the build folders, only what leads to a package."""
        path = f"{os.path.normpath(path)}/"
        is_package = path.startswith(self._packages) or "/site-packages/" in path
        return is_package or not path.startswith(self._build_folders)


def _variables(plan: BuildPlan) -> dict[str, str]:
    """The flags as they were decided. A fixed hash seed keeps the order of sets, for the caches."""
    variables = {name: str(int(switch.on)) for name, switch in plan.flags.items()}
    if toolkit := plan.toolchain.toolkit:
        variables[toolkit.accelerator.architectures_option] = " ".join(plan.architectures.names)
    return variables | {"PYTHONHASHSEED": "0"}


def _run(
    plan: BuildPlan, stale: dict[_Generator, Reason], narrator: Narrator, context: Context
) -> int:
    """Returns when they started, by the file system's clock."""
    from opforge.compile.ninja import run

    folder = plan.build_dir / EXTERNAL_FOLDER / GENERATOR_RECORDS
    programs.kill_leftovers(folder)
    commands = {}
    for generator in stale:
        generator.discard()
        enter = shlex.join(["cd", str(plan.project.root)])
        commands[generator.name] = f"{enter} && {shlex.join(generator.command)}"
    reasons = {generator.name: reason for generator, reason in stale.items()}
    started = run.write_independent_steps(folder, commands)

    def announce(count: str, name: str) -> None:
        narrator.announce(f"[{count}] generate {name}", reasons[name])
        context.log.command(commands[name])

    try:
        run.build(folder, "all", plan.jobs.value, context, announce)
    except BuildError as problem:
        failed = next(generator for generator in stale if not generator.record.report.exists())
        raise MissingInputError(f"the generator '{failed.name}' failed", fix=problem.fix) from None
    return started
