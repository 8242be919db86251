"""Carries out the compiles and links that a running setup.py asks for.

Each result is kept in the build folder, and setup.py gets a copy, which it may change or remove.
"""

import glob
import json
import os
import shlex
import shutil
import socketserver
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from opforge.base import files, process
from opforge.base.context import Context
from opforge.compile import launching, programs, shards, steps
from opforge.compile.narration import Narrator
from opforge.compile.steps import UNFINISHED, Step
from opforge.compile.timeline import Timeline
from opforge.cxx import depfile
from opforge.cxx.command import Command
from opforge.inputs import state
from opforge.inputs.record import Record
from opforge.launcher import lacks
from opforge.launcher.main import key_of, writes_more_files
from opforge.launcher.settings import LAUNCHER, LaunchSettings
from opforge.plan.model import BuildPlan
from opforge.setup_py.cmake.folders import CMakeFolders
from opforge.setup_py.cmake.variables import write_launcher
from opforge.setup_py.description import CompilerCall

Outcome = tuple[int, str]
"""An exit status, and the compiler's messages."""

_KEPT_PER_USED, _FEWEST_KEPT = 4, 64  # results of earlier runs, so that switching back is quick


class CompileService:
    def __init__(
        self,
        plan: BuildPlan,
        settings: LaunchSettings,
        prepare: Callable[[list[dict[str, Any]]], list[CompilerCall]],
        narrator: Narrator,
        timeline: Timeline,
        context: Context,
    ) -> None:
        """`prepare` turns what the driver sends into the calls to make. It may raise."""
        self._plan, self._settings, self._prepare = plan, settings, prepare
        self._narrator, self._timeline, self._context = narrator, timeline, context
        self._results, self._variables = plan.build_dir / "objects", dict[str, str]()
        self._jobs, self._running, self._turn = int(plan.jobs.value), 0, threading.Condition()
        self._in_use: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._early, self._early_runs = ThreadPoolExecutor(self._jobs), list[Future[None]]()
        self._failed_ahead: dict[str, Outcome] = {}
        self._compile_commands: dict[str, dict[str, str]] = {}
        self._stale, self._done = set[str](), 0
        self._times_served: Counter[str] = Counter()
        self.cmake = CMakeFolders(plan, settings, context)
        self.cmake_calls: list[dict[str, Any]] = []
        """Those that came from a build of CMake's, of which the driver knows nothing."""
        self._run_stamp = plan.build_dir / "run-stamp"
        self._editable_folders = (f"{plan.build_dir}/", f"{plan.project.root}/")
        self.problem: Exception | None = None
        """What has kept it from serving."""
        self.failures: list[tuple[CompilerCall, Outcome]] = []
        self.has_last_call_failed = self.has_passed_over = False
        self.is_wanted: Callable[[str], bool] | None = None
        """For a shard, it chooses the sources. Other calls succeed without a result."""
        self.lost: list[str] = []
        """Files that a compiler reports having read, and that cannot be found."""
        self.rows: set[state.Row] = set()
        self.unknown: set[str] = set()
        """The scripts around a compiler that go by variables of setup.py's own."""
        self.delivered: set[str] = set()
        self.by_products: set[Path] = set()
        """What compilers wrote beside their outputs, such as the notes for coverage."""

    @contextmanager
    def serving(self) -> Iterator[str]:
        """Yields the path of a socket, in a folder that only this user may enter."""
        service, folder = self, self._plan.build_dir

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                reply = service._answer(json.loads(self.rfile.readline()))
                with suppress(BrokenPipeError):  # setup.py was interrupted
                    self.wfile.write(f"{json.dumps(reply)}\n".encode())

        with (
            tempfile.TemporaryDirectory(prefix="opforge-") as private,
            _short_path(private) as short,
            socketserver.ThreadingUnixStreamServer(f"{short}/socket", Handler) as server,
            launching.attended(self._plan, self._narrator, self._timeline, self._context) as more,
        ):
            self._variables = {**more, programs.OWNER: str(folder)}
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            launcher = write_launcher(folder, f"{short}/socket")
            self._run_stamp.touch()
            try:
                yield f"{short}/socket"
            except BaseException:
                self.problem = InterruptedError()
                programs.kill_leftovers(folder)
                raise
            finally:
                self._early.shutdown(wait=False, cancel_futures=True)
                while wait(filter(Future.running, self._early_runs), timeout=0.05).not_done:
                    programs.kill_leftovers(folder)  # setup.py has not asked for them after all
                files.remove(launcher)
                server.shutdown()
        results = sorted(self._results.glob("*"), key=files.mtime, reverse=True)
        for unused in results[max(_KEPT_PER_USED * len(self._in_use), _FEWEST_KEPT) :]:
            for output in unused.iterdir():
                files.remove(self._settings.record_file(str(output)))
            files.remove(unused)

    def start_early(self, calls: list[CompilerCall]) -> None:
        """Begins what is stale of the compiles that setup.py asked for last time."""
        root, checker = str(self._plan.project.root), self._checker()

        def run(call: CompilerCall) -> None:
            key, step = self._step(call)
            record = Record.load(self._settings.record_file(step.main_output))
            is_known = record and record.key == key and step.main_output != call.output
            with self._in_use[key]:
                if is_known and (reason := self._reason_to_run(call, checker)):
                    self._launch(call, step, reason, is_early=True)

        # Another folder is yet to be made, and variables of setup.py's own are not stored.
        usable = [call for call in calls if call.folder == root and not call.sets_variables]
        self._early_runs = [self._early.submit(run, call) for call in self._longest_first(usable)]

    def _longest_first(self, calls: list[CompilerCall]) -> list[CompilerCall]:
        return sorted(
            calls, key=lambda c: shards.longest_first(c.path(c.command.source), self._settings)
        )

    def _answer(self, message: dict[str, Any]) -> tuple[int | None, str]:
        try:
            if "configure" in message:
                return self._configure(message["configure"])
            if "from_cmake" in message:
                return self._serve_cmake(message["from_cmake"])
            with self._turn:
                calls = self._prepare(message["calls"])
                self._list_for_editors([call for call in calls if call.command.source])
                if message["jobs"].isdecimal() and int(message["jobs"]):
                    self._jobs = int(message["jobs"])
            return self._run_all(calls, is_ahead=message["is_ahead"])
        except Exception as problem:
            self.problem = self.problem or problem
            return 1, ""

    def _configure(self, request: dict[str, Any]) -> tuple[int | None, str]:
        with self._timeline.phase("run CMake"):
            status, text = self.cmake.configure(request) or (None, "")
        if status == 0:  # known ahead, the compiles can share a precompiled header
            listed = self.cmake.compiles_in(request["build"])
            sent = [_of_cmake(call | {"environ": request["environ"]}) for call in listed]
            with self._turn:
                self._list_for_editors([c for c in self._prepare(sent) if c.command.source])
        return status, text

    def _serve_cmake(self, sent: dict[str, Any]) -> Outcome:
        sent = _of_cmake(sent)
        with self._turn:
            (call,) = self._prepare([sent])
            self._list_for_editors([call] if call.command.source else [])
            self.cmake_calls.append(sent | {"environ": {}})
        result = self._step(call)[1].main_output
        outcome = self._run(call, self._checker(), is_ahead=False)
        record = Record.load(self._settings.record_file(result))
        if record and (names := Command(sent["words"]).values("-MF")):
            # With the stamp, the build tool asks for each object once in every run.
            read = {str(self._run_stamp), *state.files_in(record.rows)} - {result}
            own = sorted(path for path in read if path.startswith(self._editable_folders))
            text = depfile.text_of(call.command.output, own)
            files.write_if_changed(Path(call.path(names[-1])), text)
        return outcome

    def _run_all(self, calls: list[CompilerCall], *, is_ahead: bool) -> Outcome:
        """The compiles run side by side, and then the links in their order."""
        checker, failed = self._checker(), list[Outcome]()

        def run(call: CompilerCall) -> str:
            # What the stable ABI lacks is told for all files at once.
            if self.problem or any(lacks.MARK not in text for _, text in failed):
                return ""
            outcome = self._run(call, checker if call.command.source else self._checker(), is_ahead)
            failed.extend([outcome] if outcome[0] else [])
            return outcome[1]

        compiles = [call for call in calls if call.command.source]
        for call in compiles if len(compiles) > 1 else ():  # so that progress has its total
            if not self._passes_over(call):
                self._reason_to_run(call, checker)
        with ThreadPoolExecutor(self._jobs) as pool:
            messages = [*pool.map(run, self._longest_first(compiles))]
        links = (call for call in calls if call.command.is_link and not is_ahead)
        messages += [run(call) for call in links if not failed]
        self.has_last_call_failed = bool(failed) and not is_ahead
        return failed[0] if failed else (int(bool(self.problem)), "".join(messages))

    def _run(self, call: CompilerCall, checker: state.Checker, is_ahead: bool) -> Outcome:
        if self._passes_over(call):
            self.has_passed_over = True
            return 0, ""
        key, step = self._step(call)
        if is_ahead and step.main_output == call.output:
            return 0, ""
        with self._in_use[key]:
            outcome = self._failed_ahead.pop(key, None)
            if outcome is None and (reason := self._reason_to_run(call, checker)):
                outcome = self._launch(call, step, reason)
        if outcome and outcome[0]:
            if is_ahead:  # the real call, which follows at once, need not fail anew
                self._failed_ahead[key] = outcome
            else:
                self.failures.append((call, outcome))
        elif not is_ahead:
            self._deliver(step, call)
            self._times_served[key] += 1
        return outcome or (0, "")

    def _passes_over(self, call: CompilerCall) -> bool:
        source = call.command.source
        if self.is_wanted is None or call.is_trial:
            return False
        return not (source and self.is_wanted(call.path(source)))

    def _step(self, call: CompilerCall) -> tuple[str, Step]:
        """A command that writes further files beside its output has to write that in place."""
        command = call.command
        key = key_of(command, call.folder, call.environ | self._variables)
        kept = self._kept(key, call)
        outputs = [call.output] if writes_more_files(command, call.folder) else [kept, call.output]
        inputs = [*map(call.path, filter(None, [command.source])), *map(call.path, command.inputs)]
        return key, Step("compile" if command.source else "link", outputs, inputs)

    def _kept(self, key: str, call: CompilerCall) -> str:
        """setup.py may change a header and repeat a command, so each time has a result."""
        return f"{self._results}/{key}-{self._times_served[key]}/{os.path.basename(call.output)}"

    def _reason_to_run(self, call: CompilerCall, checker: state.Checker) -> steps.Reason | None:
        key, step = self._step(call)
        record = Record.load(self._settings.record_file(step.main_output))
        is_known = record and record.key == key and step.main_output != call.output
        if record and _answers_under_own_variables(call, record):
            checker = state.Checker(self._settings.environ_for_records(call.environ))
        reason = steps.reason_to_run(step, record, checker) if record and is_known else UNFINISHED
        self._stale.update([step.main_output] if reason else [])
        return reason

    def _launch(
        self, call: CompilerCall, step: Step, reason: steps.Reason, *, is_early: bool = False
    ) -> Outcome:
        output, log = step.main_output, self._context.log
        os.makedirs(os.path.dirname(output), exist_ok=True)
        words = [*call.command.without("-o"), "-o", output]
        launcher = ["sh", f"{self._settings.folder}/{LAUNCHER}"]
        with self._job():
            self._narrator.expect(step, reason)
            started, environ = time.monotonic(), call.environ | self._variables
            result = process.attempt([*launcher, *words], cwd=Path(call.folder), env=environ)
        messages = result.stdout + result.stderr
        if is_early and result.returncode:  # setup.py may be yet to write what it reads
            return result.returncode, messages
        record = Record.load(self._settings.record_file(output))
        notes = record.notes if record else {}
        with self._turn:
            self.lost += notes.get("lost", ())
            done = self._done = self._done + 1
            if not self.problem:
                self._narrator.end(f"{done}/{max(done, len(self._stale))}", step, shlex.join(words))
                for line in messages.splitlines():
                    (log.command if call.is_trial and result.returncode else log.diagnostic)(line)
            self._timeline.add(self._narrator.title(step), started, time.monotonic(), step, notes)
        return result.returncode, messages

    def _deliver(self, step: Step, call: CompilerCall) -> None:
        record, requested = Record.load(self._settings.record_file(step.main_output)), call.output
        if step.main_output != requested:
            os.utime(os.path.dirname(step.main_output))  # when it was last used
            os.makedirs(os.path.dirname(requested), exist_ok=True)
            files.remove(Path(requested))  # a process may have loaded it
            shutil.copy(step.main_output, requested)
        else:
            stem = os.path.splitext(requested)[0]
            self.by_products.update(map(Path, {*glob.glob(f"{glob.escape(stem)}.*")} - {requested}))
        rows = {*record.rows} if record else {state.outdated(step.main_output)}
        answers = _answers_under_own_variables(call, record) if record else set()
        is_unknown = bool(self._checker().changes(answers))
        with self._turn:
            self.rows |= rows - answers if is_unknown else rows
            self.unknown.update(call.command.program[:1] if is_unknown else ())
            self.delivered.add(requested)

    @contextmanager
    def _job(self) -> Iterator[None]:
        """setup.py may ask from several threads at once."""
        with self._turn:
            self._turn.wait_for(lambda: self._running < self._jobs)
            self._running += 1
        try:
            yield
        finally:
            with self._turn:
                self._running -= 1
                self._turn.notify()

    def _list_for_editors(self, compiles: list[CompilerCall]) -> None:
        """The launcher reads the list too, to see whether a precompiled header would pay."""
        for call in compiles:
            output = self._kept(self._step(call)[0], call)
            self._compile_commands[output] = {
                "directory": str(self._plan.project.root),
                "command": shlex.join(Command(call.command.without("-o")).words),
                "file": call.path(call.command.source),
                "output": output,
            }
        text = json.dumps([*self._compile_commands.values()], indent=2)
        files.write_if_changed(self._plan.build_dir / "compile_commands.json", text)

    def _checker(self) -> state.Checker:
        return state.Checker(self._settings.environ_for_records(self._context.environ))


def _answers_under_own_variables(call: CompilerCall, record: Record) -> set[state.Row]:
    """Asked without the variables that setup.py has set, a wrapper may answer otherwise."""
    return {row for row in record.rows if row.startswith(state.OUTPUT) and call.sets_variables}


def _of_cmake(sent: dict[str, Any]) -> dict[str, Any]:
    """Only the wheel will tell the name and the place of a library."""
    command = Command(sent["words"]).without_response_files(sent["folder"])
    has_c = any(path.endswith((".c.o", ".a")) for path in command.inputs)
    library = {
        "name": "",
        "file": os.path.basename(command.output),
        "has_c": has_c,
        "by_cmake": True,
    }
    is_library = command.is_link and command.has("-shared") and not command.has("-dlink")
    return sent | {"words": command.words, "library": library if is_library else None}


@contextmanager
def _short_path(folder: str) -> Iterator[str]:
    """A socket's path may have only about a hundred bytes."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/{os.getpid()}/fd/{descriptor}"
    finally:
        os.close(descriptor)
