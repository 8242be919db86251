"""Runs a request's commands through the launcher: on the stable ABI if it fits, or against ATen."""

import json
import os
import shlex
import time
from concurrent import futures
from pathlib import Path

from opforge.aten import folder as aten_folder
from opforge.base import files, process
from opforge.base.context import Context
from opforge.base.log import COLOUR_CODE
from opforge.base.versions import release_of
from opforge.compile import programs
from opforge.cxx.command import Command
from opforge.inputs import state
from opforge.inputs.record import Record
from opforge.jit import places
from opforge.jit.commands import Commands
from opforge.jit.request import Request
from opforge.launcher import aten
from opforge.launcher.main import key_of
from opforge.launcher.settings import LAUNCHER, LaunchSettings
from opforge.plan.abi import ATEN, STABLE
from opforge.plan.planning import HEADER_SAVINGS, default_jobs
from opforge.project.flags import USE_STABLE_ABI
from opforge.project.settings import FIRST_STABLE_TORCH

_MOST_MODULES, _FEWEST_KEPT = 256, 32
_QUIET_SECONDS = 10


class _Failed(Exception):
    """With the compiler's messages."""


class Build:
    def __init__(self, request: Request, folder: Path, context: Context, *, verbose: bool) -> None:
        self._request, self._folder, self._is_verbose = request, folder, verbose
        self._commands, self._log = Commands(request, folder, context), context.log
        self._toolchain, self._choices = self._commands.toolchain, self._commands.choices
        self._environ = {**context.environ, programs.OWNER: str(folder)}
        self._here = Path(request.build_directory or folder)
        self._misfit, self._started = folder / "needs-aten", time.monotonic()
        self._forced, target = self._choices.requested(USE_STABLE_ABI), self._toolchain.target
        is_new = release_of(target.torch.version) >= release_of(FIRST_STABLE_TORCH)
        may_fit = is_new and target.python.has_limited_api and not self._misfit.exists()
        self._is_stable = may_fit if self._forced is None else self._forced

    def run(self) -> Record:
        """Its key is the digest of the library, which lies in `libraries`."""
        programs.kill_leftovers(self._folder)
        # Other modules may share a build_directory, so what lies there is only a copy.
        for name, parts in self._request.texts.items():
            for folder in (self._folder, self._here):
                files.write_if_changed(folder / name, "\n".join(parts))
        try:
            return self._with_fallback()
        except _Failed as failure:
            messages = places.in_users_files(str(failure), self._request.texts, self._folder)
            raise RuntimeError(
                f"Error building extension '{self._request.name}':\n{messages}"
            ) from None
        finally:
            self._prune()

    def give_up_stable_abi(self) -> bool:
        """False if there is no other way left."""
        if self._forced or not self._is_stable:
            return False
        self._is_stable = False
        return True

    def remember_misfit(self, reason: str) -> None:
        """Once ATen has done better, this name goes straight to it."""
        self._misfit.write_text(reason)

    def _with_fallback(self) -> Record:
        try:
            return self._build()
        except _Failed as failure:
            if not self.give_up_stable_abi():
                raise
            lines = str(failure).splitlines()
            reason = next((line for line in lines if "error" in line), str(failure))
        # Only ATen's own headers tell whose fault it is.
        record = self._build(f", since {reason}")
        self.remember_misfit(reason)
        return record

    def _build(self, reason: str = "") -> Record:
        request, title = self._request, "the stable ABI" if self._is_stable else "ATen's headers"
        if self._is_verbose:
            self._log.say(f"Building {request.name} on {title}{reason}")
        settings, first = self._settings()
        if request.texts and request.build_directory:
            first.append(f"-I{request.build_directory}")
        sources = [*request.files, *(str(self._folder / name) for name in request.texts)]
        compiles = [self._with_output(self._commands.compile(item, first)) for item in sources]
        listed = [{"command": shlex.join(item.words), "file": item.source} for item in compiles]
        text = json.dumps([{"directory": str(self._here), **entry} for entry in listed])
        files.write_if_changed(self._folder / "compile_commands.json", text)
        if self._is_stable:
            aten.start_support(self._toolchain.cxx, settings, self._environ)
        rows = self._run_all(compiles, settings)
        objects = [item.output for item in compiles]
        link = self._with_output(self._commands.link(objects, is_stable=self._is_stable))
        rows += self._run_all([link], settings)
        digest = files.sha256(link.output)[:16]
        files.copy(
            Path(link.output), library := self._folder / f"libraries/{digest}/{request.name}.so"
        )
        # Another request of this name may replace these, and the texts are part of the request.
        own = (f"{self._folder}/objects/", *(str(self._folder / name) for name in request.texts))
        rows = [row for row in {*rows} if not state.path_of(row).startswith(own)]
        return Record(digest, [*rows, state.describe(state.CONTENT, str(library))], title=title)

    def _settings(self) -> tuple[LaunchSettings, list[str]]:
        """With the options that go first in each compile."""
        torch, folder, headers, first = self._toolchain.target.torch, str(self._folder), "", []
        savings = dict(HEADER_SAVINGS)
        if self._is_stable:
            del savings["lean"]
            standard = STABLE.cxx_standard(torch)
            headers = str(aten_folder.prepared(torch, standard, self._environ, self._folder))
            first = ["-isystem", headers, aten_folder.FOR_OLDEST_TORCH]
        wanted = [
            name for name, flag in savings.items() if self._choices.requested(flag) is not False
        ]
        cache = self._toolchain.cache_program or ""
        settings = LaunchSettings(
            folder, folder, torch.prefix, cache, wanted, [], headers, self._is_stable
        )
        settings.save()
        return settings, first

    def _with_output(self, command: Command) -> Command:
        key = key_of(command, str(self._here), self._environ)
        name = f"{Path(command.inputs[-1]).stem}.o" if command.has("-c") else "library.so"
        (folder := self._folder / "objects" / key).mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        return Command([*command.words, "-o", str(folder / name)])

    def _run_all(self, commands: list[Command], settings: LaunchSettings) -> list[state.Row]:
        abi = STABLE if self._is_stable else ATEN
        jobs = self._choices.options.get("MAX_JOBS") or default_jobs(self._toolchain, abi)
        with futures.ThreadPoolExecutor(int(jobs.value)) as pool:
            try:
                running = {pool.submit(self._run, item, settings) for item in commands}
                return self._rows_of(running)
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                programs.kill_leftovers(self._folder)
                raise

    def _rows_of(self, running: set[futures.Future[list[state.Row]]]) -> list[state.Row]:
        rows, total = list[state.Row](), len(running)
        while running:
            done, running = futures.wait(running, _QUIET_SECONDS, futures.FIRST_EXCEPTION)
            rows += [row for future in done for row in future.result()]
            if running:
                self._log.diagnostic(
                    f"Building {self._request.name}: {total - len(running)} of {total} files "
                    f"after {time.monotonic() - self._started:.0f} s"
                )
        return rows

    def _run(self, command: Command, settings: LaunchSettings) -> list[state.Row]:
        file, environ = settings.record_file(command.output), self._environ
        record = Record.load(file)
        if record is None or state.Checker(settings.environ_for_records(environ)).changes(
            record.rows
        ):
            launcher = ["sh", f"{self._folder}/{LAUNCHER}"]
            result = process.attempt([*launcher, *command.words], cwd=self._here, env=environ)
            messages, record = COLOUR_CODE.sub("", result.stdout + result.stderr), Record.load(file)
            if result.returncode or record is None:
                raise _Failed(messages or f"the compiler ended with the status {result.returncode}")
            if self._is_verbose:
                self._log.say(f"  {shlex.join(command.words)}\n{messages}".rstrip())
        unused = {*settings.declared_rows(is_link=False), *settings.declared_rows(is_link=True)}
        return [row for row in record.rows if row not in unused]

    def _prune(self) -> None:
        kept = max(_FEWEST_KEPT, 4 * len(self._request.files))
        parts = ("objects", "records", "libraries", "requests")
        bounds = {self._folder.glob(f"{part}/*"): kept for part in parts}
        bounds[(lock.parent for lock in self._folder.parent.glob("*/lock"))] = _MOST_MODULES
        for paths, most in bounds.items():
            for old in sorted(paths, key=files.mtime)[:-most]:
                files.remove(old)
