"""Runs a setup.py through the driver, again if it turns out to need something else."""

import json
import shlex
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import BuildError, ConfigError, MissingInputError
from opforge.compile import programs, scripts
from opforge.compile.diagnosis import diagnose
from opforge.compile.narration import Narrator
from opforge.compile.steps import StepKind
from opforge.compile.timeline import Timeline
from opforge.inputs import state
from opforge.launcher.settings import COMPILER_VARIABLES, LaunchSettings
from opforge.plan.model import BuildPlan
from opforge.project.flags import SETUP_ARGS
from opforge.setup_py import additions
from opforge.setup_py.architectures import SecondOpinionNeededError, Widening
from opforge.setup_py.compiling import CompileService
from opforge.setup_py.description import CompilerCall, Description
from opforge.setup_py.machine import Machine
from opforge.setup_py.scratch import Scratch
from opforge.setup_py.tools import SetupTools

DRIVER = "opforge.setup_py.driver.main"

_SHOWN_LINES = 25
_MOST_RUNS = 8


class SetupResult(NamedTuple):
    description: Description
    report: scripts.ScriptReport
    """Its rows include those of the compiles and links."""
    out: Path
    """The folder with the wheel, the sdist or the metadata."""


class _WantsGpuError(Exception):
    """It is about to compile for a GPU, though it was told not to."""


class SetupRunner:
    def __init__(
        self,
        plan: BuildPlan,
        settings: LaunchSettings,
        machine: Machine,
        tools: SetupTools,
        before_compiling: Callable[[Description], None],
        context: Context,
        *,
        explain: bool,
    ) -> None:
        """`plan` has no libraries yet. `before_compiling` gets the first calls that are known."""
        self._plan, self._settings, self._tools, self._context = plan, settings, tools, context
        self._before_compiling, self.machine = before_compiling, machine
        self._narrator, self.timeline = Narrator(plan, context.log, explain=explain), Timeline()
        self.steps_run: Counter[StepKind] = Counter()
        self.cache_counts: Counter[str] = Counter()
        toolkit, pretends = plan.toolchain.toolkit, machine.pretence.get("gpu")
        wanted = plan.architectures.names
        self._widening = Widening(toolkit.accelerator, wanted) if toolkit and pretends else None
        try:
            self._arguments = shlex.split(machine.environ.get(SETUP_ARGS, ""))
        except ValueError as problem:
            raise ConfigError(f"cannot read {SETUP_ARGS}: {problem}", fix="correct it") from None

    def run(self, command: str, *, describes: bool = False) -> SetupResult:
        """`command` is one of setuptools', as pip words it: many a setup.py looks at that."""
        for _ in range(_MOST_RUNS):
            at_zero = self.machine.with_switches_at_zero()
            may_turn_off = self.machine.is_without_gpus and at_zero != self.machine
            try:
                if result := self._run_once(command, self.machine, describes):
                    calls = self._prepare([*result.description.calls], is_final=True)
                    sent = zip(result.description.calls, calls, strict=True)
                    widened = tuple(old | {"words": new.command.words} for old, new in sent)
                    return result._replace(description=result.description._replace(calls=widened))
            except SecondOpinionNeededError:
                assert self._widening
                beside_another = self.machine.with_gpu(self._widening.wanted[0])
                other = self._run_once(command, beside_another, describes=True, may_fail=True)
                calls = [*map(CompilerCall.of, other.description.calls if other else ())]
                self._widening.learn(call.command for call in calls)
            except (_WantsGpuError, _SetupFailedError) as problem:
                if may_turn_off:
                    self.machine = at_zero
                elif isinstance(problem, _WantsGpuError):
                    raise ConfigError(
                        f"{problem}=0, but setup.py builds code for such GPUs all the same",
                        fix=f"set its own variable or argument for that, or unset {problem}",
                    ) from None
                else:
                    raise
        raise BuildError("setup.py keeps asking for more", fix="list it in build-system.requires")

    def _run_once(
        self, command: str, machine: Machine, describes: bool, may_fail: bool = False
    ) -> SetupResult | None:
        """None if it has to run again."""
        plan, context, folder = self._plan, self._context, self._plan.build_dir
        out, report, running = folder / "out", folder / "report.json", folder / "running"
        if running.exists():  # the last run was killed
            programs.kill_leftovers(folder)
        for path in (out, report):
            files.remove(path)
        out.mkdir()
        request: dict[str, Any] = machine.pretence | {
            "arguments": [command, "--dist-dir", str(out), *self._arguments],
            "describes": describes,
            "metadata": str(out),
            "out": str(out),
            "report": str(report),
            "requirements": self._tools.asked_for,
        }
        context.log.command(shlex.join(["setup.py", *request["arguments"]]))
        environ = self.environ(machine)
        service = CompileService(
            plan, self._settings, self._prepare, self._narrator, self.timeline, context
        )
        scratch, output, found = Scratch(plan.project), list[str](), None
        running.touch()
        scratch.prepare()
        try:
            with service.serving() as request["socket"], self.timeline.phase("run setup.py"):
                files.write_if_changed(folder / "request.json", json.dumps(request))
                driver = process.tool_module(DRIVER, plan.target.python.executable)
                call = [*driver, str(folder / "request.json")]
                real = {name: value for name, value in environ.items() if " " not in name}
                status = process.stream(call, output.append, cwd=plan.project.root, env=real)
            found = scripts.ScriptReport(report, environ) if report.exists() else None
        finally:
            archives = found.answer.get("archives", ()) if found else ()
            temporary = (path for path in (*service.delivered, *archives) if "/build/temp." in path)
            for path in map(Path, temporary):
                files.remove(path)
            changed = scratch.restore(keeps_temporary=bool(found and found.unknown_programs))
            files.write_if_changed(folder / "output.txt", context.log.redacted("\n".join(output)))
        running.unlink()
        self.steps_run += service.steps_run
        self.cache_counts += service.cache_counts
        if service.problem:
            raise service.problem
        if status or found is None:
            if may_fail or self._tools.learn(found.answer["requirements"] if found else [], output):
                return None
            raise self._failure(service, output or [f"exit status {status}"])
        found.written = {path for path in found.written if not path.startswith(str(out))}
        found.written |= {*changed, *service.delivered, *archives}
        found.rows = [row for row in found.rows if not state.path_of(row).startswith(str(out))]
        found.rows += service.rows
        found.rows += [state.describe(state.VARIABLE, n, environ) for n in COMPILER_VARIABLES]
        found.unknown_programs += [f"a failing {step.kind}" for step, _ in service.failures]
        found.unknown_programs += [f"a compile that reads {path}" for path in service.lost]
        return SetupResult(Description.of(found.answer), found, out)

    def environ(self, machine: Machine) -> Environ:
        """That of setup.py, with what its records count as variables."""
        environ = self._tools.added_to(machine.environ, self._context)
        return self._settings.environ_for_records(environ | {programs.OWNER: self._settings.folder})

    def _prepare(self, sent: list[dict[str, Any]], is_final: bool = False) -> list[CompilerCall]:
        """With `is_final`, the calls have been made, and only their architectures are put right."""
        calls = [*map(CompilerCall.of, sent)]
        for_gpus = {call.command.language for call in calls if call.command.source} & {"cu", "hip"}
        if for_gpus and self.machine.is_without_gpus:
            raise _WantsGpuError("USE_CUDA" if "cu" in for_gpus else "USE_ROCM")
        if widening := self._widening:
            calls = [call._replace(command=widening.applied_to(call.command)) for call in calls]
        if is_final:
            return calls
        widened = (old | {"words": new.command.words} for old, new in zip(sent, calls, strict=True))
        self._before_compiling(Description(calls=tuple(widened)))
        return [call._replace(command=additions.applied_to(call, self._plan)) for call in calls]

    def _failure(self, service: CompileService, output: list[str]) -> BuildError:
        if service.has_last_call_failed:
            step, (status, messages) = service.failures[-1]
            return diagnose([f"{step.kind} code={status}"], messages)
        lines, fix = output[-_SHOWN_LINES:], "correct that, or set what it asks for"
        if "No module named" in lines[-1]:
            fix = "install that package in the target, or list it in build-system.requires"
        whole = f"all of its output: {self._plan.build_dir / 'output.txt'}"
        failed = f"{self._plan.project.root / 'setup.py'} failed"
        return _SetupFailedError(failed, *lines, whole, fix=fix)


class _SetupFailedError(MissingInputError):
    """It has failed in its own code, and not in a compiler."""
