"""Runs one compile or link. Its arguments are the file of settings, and the command."""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import OpforgeError
from opforge.base.log import COLOUR_CODE
from opforge.cxx import depfile
from opforge.cxx.command import ARCHITECTURE_OPTIONS, Command, is_sccache
from opforge.inputs import state
from opforge.inputs.probe_cache import ProbeCache
from opforge.inputs.record import Record
from opforge.launcher import aten, caches, inputs, lerp, nvcc
from opforge.launcher.inputs import CompileInputs
from opforge.launcher.memory import Admission
from opforge.launcher.settings import (
    COLOUR,
    COMPILER_VARIABLES,
    ONLY_LINK,
    STARTED,
    SUPPORT_ENDING,
    LaunchSettings,
    Outcome,
)
from opforge.launcher.spelling import Spelling
from opforge.toolchain import compiler

_WRITES_MORE_FILES = re.compile(
    r"--?(coverage|save-temps|keep|gsplit-dwarf|f(test-coverage|profile-|time-trace|stack-usage"
    r"|dump-)|Map).*"
)
_PLACE_IN_A_MESSAGE = re.compile(
    rf"(?m)^((?:(?:In file included)? +from )?(?:{COLOUR_CODE.pattern})*)([^\s:/][^:(\n]*)"
)


def key_of(command: Command, folder: str, environ: Environ) -> str:
    """Hashes what a command's result depends on, apart from files."""
    variables = [environ.get(name) for name in COMPILER_VARIABLES]
    programs = [process.which(word, environ) for word in command.program]
    return state.fingerprint(command.without("-o", "-MF", "-MT"), programs, folder, variables)


def writes_more_files(command: Command, folder: str) -> bool:
    """Besides its output, as for coverage. No cache or copy can stand in for such a command."""
    return any(_WRITES_MORE_FILES.fullmatch(item.name) for item in command.expanded(folder))


class Launch:
    def __init__(self, command: Command, settings: LaunchSettings, environ: Environ) -> None:
        self._given, self._settings, self._folder = command, settings, os.getcwd()
        # A wrapper may lead to ccache, which would then serve objects that nobody has checked.
        self._users_environ, self._environ = environ, {**environ, "CCACHE_DISABLE": "1"}
        self._spelling = Spelling(settings, self._folder)
        self._command = self._spelling.command(command) if command.source else command
        self._output = self._absolute(command.output)
        self._file = settings.record_file(self._output)
        self._depfile = self._file.with_suffix(".d")
        self._key = key_of(command, self._folder, environ)
        self._started, self._status = 0, 0
        self._compiler = compiler.ABSENT
        self._rows: list[state.Row] = []
        self._notes: dict[str, Any] = {}
        self.messages = ""
        self._answers = inputs.answers(command, self._folder, settings, environ)

    def run(self) -> int:
        earlier = Record.load(self._file) or Record("", [])
        environ = self._settings.environ_for_records(self._environ)
        if started := self._environ.get(STARTED):
            with open(started, "ab") as file:
                file.write(os.fsencode(f"{self._output}\n"))
        self._file.parent.mkdir(exist_ok=True)
        self._file.write_bytes(b"")
        self._started = self._file.stat().st_ctime_ns
        self._notes["needs_all_headers"] = earlier.notes.get("needs_all_headers", False)
        self._notes["unscanned"] = earlier.notes.get("unscanned", [])
        self._notes["aten_level"] = earlier.notes.get("aten_level", 0)
        before = [state.renewed(row, environ) for row in earlier.rows]
        self._identify_compiler()
        files.remove(Path(self._output))  # a process may have loaded it
        self._link() if self._given.is_link else self._compile_or_restore()
        self._depfile.unlink(missing_ok=True)
        if self._status == 0:
            edited = {*state.Checker(environ).changes(before)} - {self._output}
            if edited:
                self._notes["lost"] = []
            rows = [*self._rows, *self._answers, *map(state.outdated, edited)]
            rows += [state.describe(state.STAMP, path) for path in self._compiler.programs]
            rows.append(state.describe(state.CONTENT, self._output))
            Record(self._key, rows, **self._notes).save(self._file)
        return self._status if self._status >= 0 else 128 - self._status

    def only_link(self) -> int:
        self._identify_compiler()
        status, self.messages = self._execute_link(self._command)
        return status

    def _identify_compiler(self) -> None:
        folder = files.user_cache(self._environ)
        if files.is_writable(folder):
            folder.mkdir(parents=True, exist_ok=True)
        cache = ProbeCache(folder if files.is_writable(folder) else Path(self._settings.folder))
        try:
            self._compiler = compiler.of_command(self._command, self._environ, cache)
        except OpforgeError:  # the command itself will say what is wrong, if anything is
            programs = (process.which(word, self._environ) for word in self._command.program)
            self._compiler = compiler.ABSENT._replace(programs=[*filter(None, programs)])

    def _link(self) -> None:
        command, options = self._command, self._nvcc_options()
        if self._compiler.lists_link_inputs and not command.is_nvcc:
            options = ["-Xlinker", f"--dependency-file={self._depfile}"]
        self._status, self.messages = self._execute_link(Command([*command.words, *options]))
        reported = depfile.of_linker(self._depfile)
        self._rows = inputs.of_link(
            command, self._folder, reported, self._compiler, self._settings, self._environ
        )
        read = (path for path in state.files_in(self._rows) if not path.endswith(SUPPORT_ENDING))
        self._rows += map(state.outdated, self._edited(read))

    def _execute_link(self, command: Command) -> tuple[int, str]:
        if command.is_nvcc or not self._settings.aten_headers:
            return self._execute(command.words)
        return aten.link(command, self._execute, self._compiler, self._settings, self._environ)

    def _compile_or_restore(self) -> None:
        program, command = self._settings.cache_program, self._command
        if not (program and self._compiler.identity) or writes_more_files(command, self._folder):
            self._compile([])
        elif is_sccache(program):
            declared = state.files_in(self._settings.declared_rows(is_link=False))
            # It keeps each architecture's code apart, which a key with all of them would undo.
            general = Command(command.without(*ARCHITECTURE_OPTIONS))
            key = state.fingerprint(self._cache_key(general), sorted(declared.values()))
            self._environ["SCCACHE_C_CUSTOM_CACHE_BUSTER"] = key
            found = self._compile([program])
            if found and found.embeds_files:  # its preprocessor does not see those
                self._compile([])
        else:
            self._through_ccache(program)

    def _through_ccache(self, program: str) -> None:
        """An object that has read none of Python's headers serves every Python."""
        python = self._settings.python_headers
        for_any, for_this = self._cache_key(self._command, python), self._cache_key(self._command)

        def ask(key: str, made: caches.Made | None = None, **more: str) -> caches.Entry | None:
            environ = {**self._users_environ, **more}
            return caches.through_ccache(program, key, self._command, self._file, made, environ)

        for key in dict.fromkeys((for_any, for_this)):
            if (entry := ask(key)) and self._accept(entry):
                return
        files.remove(Path(self._output))
        if made := self._compile_entry():
            reads_python = any(path.startswith(f"{python}/") for path in self._read)
            ask(for_this if reads_python else for_any, made, CCACHE_RECACHE="1")

    def _cache_key(self, command: Command, ignored_folder: str = "") -> str:
        words = command.without("-o")[len(command.program) :]
        # setuptools adds the include folder of a virtual environment, which is mostly empty.
        words = [word for word in words if not (word.startswith("-I/") and _is_empty(word[2:]))]
        words = [word.removesuffix(ignored_folder) for word in words]
        words += [self._environ.get(name, "") for name in COMPILER_VARIABLES]
        # nvcc's line information has absolute paths, which no option maps.
        has_paths = command.has("-lineinfo", "--generate-line-info", "-G", "--device-debug")
        return state.fingerprint(
            (self._compiler.identity, [*map(state.state_of, self._answers)]),
            [self._spelling.portable(f"{word}/") for word in words],
            (self._settings.header_savings, self._settings.replaces_aten),
            _torch_release(self._settings),
            self._folder if has_paths else "",
        )

    def _compile_entry(self) -> caches.Made | None:
        self._notes["cache"] = "miss"
        found = self._compile(caches.users_prefix(self._settings.cache_program, self._environ))
        if found is None or len(found.rows) != len(self._rows):
            return None
        portable = self._spelling.portable
        entry = {"read": [*map(portable, self._read)], "messages": portable(self.messages)}
        near = (self._spelling.relative(path) for path in self._read)
        installed = (self._settings.torch, self._settings.aten_headers or "/")
        others = ("/", *(f"{self._spelling.relative(folder)}/" for folder in installed))
        own = [path for path in near if not path.startswith(others)]
        return entry | {"digest": self._digest(found)}, own

    def _accept(self, entry: caches.Entry) -> bool:
        """Whether an object from the cache was made from what is here now."""
        self._read = [*map(self._spelling.local, entry.get("read", ()))]
        if not self._read or self._digest(self._observe()) != entry["digest"]:
            return False
        self._notes["cache"], self.messages = "hit", self._spelling.local(entry["messages"])
        return True

    def _digest(self, found: CompileInputs) -> str:
        return state.fingerprint(sorted((self._spelling.portable(p), s) for p, s in found.facts))

    def _compile(self, prefix: list[str]) -> CompileInputs | None:
        """None if it fails."""
        command, settings = self._command, self._settings
        options = [*self._spelling.options(command, self._compiler.family), "-MD", "-MF"]
        options.append(self._spelling.relative(str(self._depfile)))
        if self._environ.get(COLOUR) and not command.is_nvcc:
            options.append("-fdiagnostics-color=always")
        words, for_nvcc = [*command.words, *options], self._nvcc_options(self._seed())
        admission = Admission(command, self._absolute(command.source), settings)

        def run(words: list[str]) -> tuple[int, str]:
            if not prefix:
                return admission.run(words, self._execute)
            if not is_sccache(prefix[0]):
                return self._execute([*prefix, *words])
            if command.is_nvcc:
                return nvcc.compile_for_reuse(words, through_sccache, self._execute)
            return through_sccache(words)

        def through_sccache(words: list[str]) -> tuple[int, str]:
            return self._execute(caches.through_sccache(prefix[0], words))

        def execute(words: list[str]) -> Outcome:
            outcome = lerp.compile_despite_clash([*words, *for_nvcc], run, settings.folder)
            return *outcome, depfile.of_compiler(self._depfile)

        compile_: Callable[[list[str]], Outcome] = execute
        if settings.aten_headers:
            from opforge.launcher.headers.unused import compile_without

            folders = (self._spelling.relative(settings.aten_headers), self._spelling.torch)
            usual = self._compiler.include_folders
            compile_ = partial(compile_without, execute, *folders, usual, self._notes)
        # With a prefix, another process or machine compiles, which could not read their files.
        if settings.header_savings and self._compiler.identity and not prefix:
            from opforge.launcher.headers.saving import HeaderSaver

            saver = HeaderSaver(settings, self._spelling, self._compiler, self._environ)
            compile_ = partial(saver.compile, execute=compile_, notes=self._notes)
        if settings.aten_headers:
            outcome = aten.compile_with_least(words, compile_, settings, self._notes, self._environ)
        else:
            outcome = compile_(words)
        self._status, self.messages, read = outcome
        self._notes["bytes"] = admission.peak
        self._read = [*dict.fromkeys(map(self._absolute, read))]
        return self._observe() if self._status == 0 else None

    def _nvcc_options(self, seed: str = "") -> list[str]:
        release = self._compiler.cuda_release
        return nvcc.default_options(self._command, self._folder, self._environ, release, seed)

    def _seed(self) -> str:
        """One source may be compiled with several sets of macros, into one library."""
        words = [self._command.source, *self._command.values("-D", "-include")]
        return state.fingerprint([*map(self._spelling.portable, words)])

    def _observe(self) -> CompileInputs:
        """A file that the compiler names, and that cannot be found, counts as edited."""
        found = CompileInputs(
            self._command, self._read, self._compiler, self._settings, self._environ
        )
        read = state.files_in(found.rows)
        lost = {*self._read, self._absolute(self._command.source)} - read.keys()
        self._notes["lost"] = sorted(lost)
        edited = self._edited([*read, *found.unread])
        self._rows = [*found.rows, *map(state.outdated, (*edited, *lost))]
        return found

    def _edited(self, paths: Iterable[str]) -> list[str]:
        return state.changed_since(self._started, (p for p in paths if not p.endswith(lerp.HEADER)))

    def _execute(self, words: list[str]) -> tuple[int, str]:
        result = process.attempt(words, env=self._environ)
        return result.returncode, result.stdout + result.stderr

    def _absolute(self, path: str) -> str:
        return depfile.as_spelled(self._folder, path)


def _is_empty(folder: str) -> bool:
    return not any(names for _, _, names in os.walk(folder, followlinks=True))


def _torch_release(settings: LaunchSettings) -> str:
    """So that the objects for two releases of torch do not take each other's place."""
    header = f"{settings.torch}/include/torch/headeronly/version.h"
    return state.state_of(state.describe(state.CONTENT, header))


def main(arguments: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the compiler is signalled too
    context, only_links = Context.of_this_process(), arguments[1] == ONLY_LINK
    command = Command(words := arguments[1 + only_links :])
    if not (command.source or command.is_link):
        os.execvp(words[0], words)
    launch = Launch(command, LaunchSettings.load(arguments[0]), context.environ)
    status = launch.only_link() if only_links else launch.run()

    def with_real_path(match: re.Match[str]) -> str:
        return match[1] + os.path.abspath(match[2]) if os.path.isfile(match[2]) else match[0]

    if text := _PLACE_IN_A_MESSAGE.sub(with_real_path, launch.messages.rstrip("\n")):
        context.log.diagnostic(text if context.environ.get(COLOUR) else COLOUR_CODE.sub("", text))
    sys.exit(status)
