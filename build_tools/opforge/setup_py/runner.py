"""Runs a setup.py through the driver, again if it turns out to need something else."""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import BuildError, ConfigError
from opforge.compile import programs, scripts
from opforge.compile.diagnosis import diagnose
from opforge.compile.narration import Narrator
from opforge.compile.shards import Shard
from opforge.compile.timeline import Timeline
from opforge.cxx.command import Command
from opforge.inputs import state
from opforge.inputs.programs import inputs_of_failure
from opforge.launcher import aten
from opforge.launcher.settings import COMPILER_VARIABLES, LaunchSettings
from opforge.package.contents import Contents
from opforge.package.placement import Placement
from opforge.plan.model import BuildPlan
from opforge.project.flags import SETUP_ARGS
from opforge.project.model import SCIKIT_BUILD, SETUP_PY, Project
from opforge.setup_py import additions, failures
from opforge.setup_py.architectures import SecondOpinionNeededError, Widening
from opforge.setup_py.cmake import variables, wheels
from opforge.setup_py.compiling import CompileService
from opforge.setup_py.description import CompilerCall, Description, warnings_in
from opforge.setup_py.failures import SetupFailedError
from opforge.setup_py.machine import Machine
from opforge.setup_py.outputs import members_in, unpacked
from opforge.setup_py.scratch import Scratch
from opforge.setup_py.tools import SetupTools

_DRIVERS = {SETUP_PY: "main", SCIKIT_BUILD: "scikit_build"}

COMMANDS = {"rebuild": "editable_wheel", "wheel": "bdist_wheel"}

_MOST_RUNS = 8


class SetupResult(NamedTuple):
    description: Description
    report: scripts.ScriptReport
    """Its rows include those of the compiles and links."""
    out: Path
    """The folder with the wheel, the sdist or the metadata."""
    members: Contents
    """Those of the wheel or the metadata."""


class _WantsGpuError(Exception):
    """It is about to compile for a GPU, though it was told not to."""


class _ShareCompiledError(Exception):
    """Without the other objects, setup.py makes no wheel."""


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
        self._corrections: set[str] = set()
        self._occupied: set[str] = set()  # the unusual folders that setup.py builds in
        self._is_wanted: Callable[[str], bool] | None = None
        self._builder = plan.project.builder
        toolkit, pretends = plan.toolchain.toolkit, machine.pretence.get("gpu")
        wanted = plan.architectures.names
        self._widening = Widening(toolkit.accelerator, wanted) if toolkit and pretends else None
        try:
            self._arguments = shlex.split(machine.environ.get(SETUP_ARGS, ""))
        except ValueError as problem:
            raise ConfigError(f"cannot read {SETUP_ARGS}: {problem}", fix="correct it") from None

    def run(
        self, command: str, *, only_metadata: bool = False, expected: Description | None = None
    ) -> SetupResult:
        """`command` is one of setuptools', as pip words it: many a setup.py looks at that.

        The compiles that are `expected` begin at once, while setup.py is still importing torch.
        """
        return self._until_content(lambda: self._run_once(command, only_metadata, expected))

    def describe(self, command: str) -> Description:
        """Nothing is compiled, and the project is not touched."""
        return self._until_content(lambda: self._run_on_a_copy(command, self.machine)).description

    def compile_shard(self, shard: Shard, described: Description) -> None:
        """It runs for real, for its variables and generated files, as far as it gets."""
        calls, root = map(CompilerCall.of, described.calls), self._plan.project.root
        known = {call.path(call.command.source) for call in calls if call.command.source}
        own = shard.share_of(known, root)
        self._is_wanted = lambda path: path in own if path in known else shard.takes(path, root)
        files.remove(self._settings.records)  # the cache may lack what is up to date here
        with suppress(_ShareCompiledError):
            self.run(COMMANDS["wheel"])

    def _compiles_of(self, described: Description) -> list[CompilerCall]:
        self._before_compiling(described)
        environ = dict(self.environ(self.machine))
        calls = (CompilerCall.of(call | {"environ": environ}) for call in described.calls)
        return additions.applied_to([call for call in calls if call.command.source], self._plan)

    def _until_content(self, run: Callable[[], SetupResult | None]) -> SetupResult:
        """`run` returns None if it has to run again."""
        for _ in range(_MOST_RUNS):
            at_zero = self.machine.with_switches_at_zero()
            may_turn_off = self.machine.is_without_gpus and at_zero != self.machine
            try:
                if result := run():
                    calls = self._put_right(result.description.calls)
                    return result._replace(description=result.description._replace(calls=calls))
            except SecondOpinionNeededError:
                self._learn_what_follows_the_gpu()
            except (_WantsGpuError, SetupFailedError) as problem:
                if may_turn_off:
                    self.machine = at_zero
                elif isinstance(problem, _WantsGpuError):
                    raise ConfigError(
                        f"{problem}=0, but {self._builder} builds code for such GPUs all the same",
                        fix=f"set its own variable or argument for that, or unset {problem}",
                    ) from None
                else:
                    raise
        raise BuildError("setup.py keeps asking for more", fix="list it in build-system.requires")

    def _learn_what_follows_the_gpu(self) -> None:
        assert self._widening
        beside_another, other = self.machine.with_gpu(self._widening.wanted[0]), None
        with suppress(SetupFailedError):
            other = self._run_on_a_copy(COMMANDS[self._plan.purpose], beside_another)
        self._widening.learn(map(self._corrected, other.description.calls if other else ()))

    def _run_once(
        self, command: str, only_metadata: bool, expected: Description | None
    ) -> SetupResult | None:
        plan, context, folder = self._plan, self._context, self._plan.build_dir
        out, running = folder / "out", folder / "running"
        if running.exists():  # the last run was killed
            programs.kill_leftovers(folder)
        files.remove(out)
        out.mkdir()
        last_run, environ = plan.project.state_root / "last-run", self.environ(self.machine)
        request = self._request(command, self.machine, out) | {
            "last_run": files.mtime(last_run) / 1e9,
            "set_aside": sorted(self._occupied),
            "placed": {str(path): files.signature(path) for path in _placed(plan.project)},
        }
        request |= {"metadata": str(out)} if only_metadata else {}
        service = CompileService(
            plan, self._settings, self._prepare, self._narrator, self.timeline, context
        )
        service.is_wanted = self._is_wanted
        scratch, found = Scratch(plan.project), None
        running.touch()
        if command in COMMANDS.values() and not only_metadata:
            aten.start_support(plan.toolchain.cxx, self._settings, context.environ)
        scratch.prepare(self._occupied)
        try:
            with (
                service.serving() as request["socket"],
                self.timeline.phase(f"run {self._builder}"),
            ):
                service.start_early(self._compiles_of(expected) if expected else [])
                found, output = self._start(request, plan.project.root, environ)
        finally:
            answer = found.answer if found else {}
            of_cmake = [*service.cmake.rows(environ)]
            unknown = [*service.cmake.unknown(service.delivered, answer.get("cmake_words", ()))]
            unknown += sorted(service.unknown)
            service.cmake.put_away(service.delivered)
            changed = scratch.restore(answer.get("used", ()), service.by_products)
        running.unlink()
        if service.problem:
            raise service.problem
        if occupied := {*answer.get("occupied", ())} - self._occupied:
            self._occupied |= occupied
            return None
        if service.has_passed_over and all(call.is_trial for call, _ in service.failures):
            raise _ShareCompiledError
        if not (found and answer.get("succeeded")):
            if self._tools.learn(answer.get("requirements", []), output):
                return None
            raise self._failure(output, service)
        if command in COMMANDS.values() and not only_metadata:
            last_run.touch()
        found.written = {path for path in found.written if not path.startswith(str(out))}
        found.written |= {*changed, *service.delivered, *answer.get("archives", ())}
        found.written |= {*map(str, service.by_products)}
        rows = (*found.rows, *service.rows, *of_cmake)
        found.rows = [row for row in rows if not state.path_of(row).startswith(str(out))]
        found.unknown_programs += unknown
        found.rows += [state.describe(state.VARIABLE, n, environ) for n in COMPILER_VARIABLES]
        for call, _ in service.failures:
            known = inputs_of_failure(call.command, call.folder, str(plan.project.root))
            found.rows += [state.describe(*item) for item in known or ()]
            found.unknown_programs += [] if known else ["a compiler that fails"]
        found.unknown_programs += [f"a compile that reads {path}" for path in service.lost]
        answer["calls"] = [*answer.get("calls", ()), *service.cmake_calls]
        if command == "sdist":
            return SetupResult(Description.of(answer), found, out, {})
        members = members_in(out if only_metadata else unpacked(out))
        return SetupResult(self._description(answer, members, out), found, out, members)

    def _description(self, answer: dict[str, Any], members: Contents, out: Path) -> Description:
        found = Description.of(answer)
        if self._builder == SCIKIT_BUILD:
            found = wheels.with_metadata(found, members, self._plan.project)
        if any(extension.name == "" for extension in found.built()):
            in_place = {e["file"]: Path(e["in_place"]) for e in found.extensions}
            here = {name: path for name, path in in_place.items() if path.is_file()}
            is_editable = self._plan.purpose == "rebuild"
            others = members_in(out / "left") | here if is_editable else {}
            found = wheels.with_libraries(found, others | members)
        return found

    def _run_on_a_copy(self, command: str, machine: Machine) -> SetupResult | None:
        """Build tools are skipped. Those before `setup()` do run if it cannot do without them."""
        from opforge.setup_py.simulation.project_copy import ProjectCopy

        for runs_tools_first in (False, True):
            with files.scratch_folder() as folder:
                scratch, environ = folder.resolve(), self.environ(machine)
                copy = ProjectCopy(self._plan.project.root, scratch / "tree", environ)
                request = self._request(command, machine, scratch / "out") | {
                    "describes": True,
                    "report": str(scratch / "report.json"),
                    "runs_tools_first": runs_tools_first,
                    "scratch": str(scratch),
                    "writable": [str(scratch), "/dev", *copy.writable],
                }
                environ = {**environ, "TMPDIR": str(scratch)}
                found, output = self._start(request, copy.folder, environ, copy.with_original_paths)
                answer = copy.with_original_paths(found.answer) if found else {}
                if found and answer.get("succeeded"):
                    described = self._description(answer, members_in(scratch / "out"), scratch)
                    return SetupResult(described, found, scratch, {})
            if self._tools.learn(answer.get("requirements", []), output):
                return None
            if not answer.get("has_skipped"):
                break
        raise self._failure(output)

    def _request(self, command: str, machine: Machine, out: Path) -> dict[str, Any]:
        return machine.pretence | {
            "command": command,
            "words": self._arguments,
            "describes": False,
            "out": str(out),
            "report": str(self._plan.build_dir / "report.json"),
            "requirements": self._tools.asked_for,
        }

    def _start(
        self,
        request: dict[str, Any],
        root: Path,
        environ: Environ,
        reword: Callable[[str], str] = str,
    ) -> tuple[scripts.ScriptReport | None, list[str]]:
        """Returns the driver's report, and the lines that were printed."""
        folder, log, output = self._plan.build_dir, self._context.log, list[str]()

        def on_line(line: str) -> None:
            output.append(reword(line))
            log.command(output[-1])

        files.remove(report := Path(request["report"]))
        files.write_if_changed(folder / "request.json", json.dumps(request))
        log.command(shlex.join([self._builder, request["command"], *request["words"]]))
        driver = process.tool_module(
            f"opforge.setup_py.driver.{_DRIVERS[self._builder]}",
            self._plan.target.python.executable,
        )
        real = {name: value for name, value in environ.items() if " " not in name}
        try:
            status = process.stream([*driver, folder / "request.json"], on_line, cwd=root, env=real)
        finally:
            files.remove(folder / "request.json")  # its words may have a credential
            files.write_if_changed(folder / "output.txt", log.redacted("\n".join(output)))
        found = scripts.ScriptReport(report, environ) if report.exists() else None
        if found:
            found.answer["succeeded"] = status == 0
            found.answer["warnings"] = [*map(log.redacted, warnings_in(output, self._builder))]
        return found, output or [f"exit status {status}"]

    @property
    def asked_for(self) -> list[str]:
        """What it has turned out to need besides build-system.requires."""
        return self._tools.asked_for

    def environ(self, machine: Machine) -> Environ:
        """That of setup.py, with what its records count as variables."""
        environ = self._tools.added_to(machine.environ, self._context)
        environ |= variables.defaults(self._plan, environ)
        return self._settings.environ_for_records(environ | {programs.OWNER: self._settings.folder})

    def _prepare(self, sent: list[dict[str, Any]]) -> list[CompilerCall]:
        calls = self._put_right(sent)
        self._before_compiling(Description(calls=calls))
        return additions.applied_to([*map(CompilerCall.of, calls)], self._plan)

    def _put_right(self, sent: Sequence[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
        """The driver's calls, with outdated options corrected and all the wanted architectures."""
        commands = [self._corrected(item) for item in sent]
        for_gpus = {command.language for command in commands if command.source} & {"cu", "hip"}
        if for_gpus and self.machine.is_without_gpus:
            raise _WantsGpuError("USE_CUDA" if "cu" in for_gpus else "USE_ROCM")
        if self._widening:
            commands = [*map(self._widening.applied_to, commands)]
        return tuple(old | {"words": new.words} for old, new in zip(sent, commands, strict=True))

    def _corrected(self, sent: dict[str, Any]) -> Command:
        command, notes = additions.corrected(sent["words"], self._plan.toolchain, self._builder)
        for note in sorted({*notes} - self._corrections):
            self._corrections.add(note)
            self._context.log.warn(note)
        return command

    def _failure(self, output: list[str], service: CompileService | None = None) -> BuildError:
        is_last = service and (service.has_last_call_failed or service.has_passed_over)
        if service and service.failures and (is_last or service.cmake_calls):
            call, (status, messages) = service.failures[-1]
            for line in messages.splitlines() if call.is_trial else ():
                self._context.log.diagnostic(line)
            kind = "compile" if call.command.source else "link"
            terms = failures.CMAKE_TERMS if service.cmake_calls else failures.TERMS
            return diagnose([f"{kind} code={status}"], messages, terms)
        plan, environ = self._plan, self._context.environ
        whole = plan.build_dir / "output.txt"
        return failures.explain(plan.project, output, whole, plan.toolchain, environ)


def _placed(project: Project) -> list[Path]:
    """The files in the tree that are there because of opforge."""
    placement, wheels = Placement(project), project.root.glob("wheels/*/*.whl")
    own = [wheel for wheel in wheels if re.fullmatch(r"cpu|(cu|rocm)[\d.]+", wheel.parent.name)]
    return [
        *placement.paths,
        *placement.records,
        project.root / "build/compile_commands.json",
        *own,
    ]
