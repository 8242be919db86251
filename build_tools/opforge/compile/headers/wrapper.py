"""Runs one compile, with lean and precompiled headers where those are safe.

Arguments: which of "lean" and "precompiled" are on; the C++ compiler's family; an identity for all
compilers; and the command. It runs in the build folder.
"""

import functools
import os
import re
import signal
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Context
from opforge.compile.headers import lean, survey
from opforge.compile.headers.command import CompileCommand, parse
from opforge.compile.headers.lean import LeanHeaders
from opforge.compile.headers.precompiling import Precompiled, Precompiler
from opforge.compile.paths import HEADER_NOTE

_DEPFILE_WORD = re.compile(r"(?:\\.|[^\s\\])+")


class _Compile:
    def __init__(self, arguments: Sequence[str], command: CompileCommand, context: Context) -> None:
        self._features, family, identity, *self._words = arguments
        self._command, self._context, environ = command, context, context.environ
        self._surveyor = functools.cache(
            lambda header: survey.of(header, command, identity, environ)
        )
        self._precompiler = Precompiler(
            family if "precompiled" in self._features else None,
            identity,
            self._surveyor,
            self._lean_for,
            environ,
        )

    def run(self) -> int:
        choice = self._lean_for(self._command)
        status, messages = self._attempt(choice, may_precompile=True)
        if choice and 0 < status < 128:  # only the whole headers tell whose fault it is
            status, messages = self._attempt({}, may_precompile=False)
            if status == 0:
                _memory_of(self._command).touch()
        if messages:
            self._context.log.diagnostic(messages.rstrip("\n"))
        return status if status >= 0 else 128 - status

    def _lean_for(self, command: CompileCommand) -> dict[str, LeanHeaders]:
        if "lean" not in self._features or _memory_of(command).exists():
            return {}
        try:
            return lean.choose(command, self._surveyor)
        except OSError:
            return {}  # the compile will say what is wrong

    def _attempt(self, choice: dict[str, LeanHeaders], *, may_precompile: bool) -> tuple[int, str]:
        command, (compiler, *words) = self._command, self._words
        for headers in reversed(choice.values()):
            headers.write()
            words = _with_first_system_folder(words, headers.folder)
        with self._precompiler.header_for(command, choice, may_make=may_precompile) as precompiled:
            options = precompiled.options if precompiled else []
            result = process.attempt([compiler, *words, *options], env=self._context.environ)
        used: list[LeanHeaders | Precompiled] = [
            *choice.values(),
            *([precompiled] if precompiled else []),
        ]
        if used and command.depfile and result.returncode == 0:
            included = (path for item in used for path in item.survey.signatures)
            _complete_depfile(Path(command.depfile), included, tuple(item.folder for item in used))
        self._leave_note(choice, is_precompiled=bool(precompiled))
        return result.returncode, result.stdout + result.stderr

    def _leave_note(self, choice: dict[str, LeanHeaders], *, is_precompiled: bool) -> None:
        """For `--timings`."""
        titles = [headers.title for headers in choice.values()][:1]
        if not titles and (
            self._surveyor.cache_info().currsize or _memory_of(self._command).exists()
        ):
            titles = ["whole"]
        titles += ["precompiled"] if is_precompiled else []
        files.write_if_changed(Path(self._command.output + HEADER_NOTE), "\n".join(titles))


def main(arguments: Sequence[str], context: Context) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # ninja signals the compiler too
    words = arguments[3:]
    if (command := parse(words)) is None or not command.output:
        os.execvpe(words[0], [*words], context.environ)
    sys.exit(_Compile(arguments, command, context).run())


def _memory_of(command: CompileCommand) -> Path:
    """This file exists once a source has compiled only with the whole headers."""
    return Path(f"{command.output}.needs-all-headers")


def _with_first_system_folder(words: list[str], folder: str) -> list[str]:
    place = next(index for index, word in enumerate(words) if word.startswith("-isystem"))
    return [*words[:place], "-isystem", folder, *words[place:]]


def _complete_depfile(depfile: Path, headers: Iterable[str], unwanted: tuple[str, ...]) -> None:
    """List torch's headers themselves: the object must outlive what stood in for them."""
    target, _, rest = os.fsdecode(depfile.read_bytes()).partition(": ")
    listed = _DEPFILE_WORD.findall(rest)
    escaped = (re.sub(r"[ #]", r"\\\g<0>", path).replace("$", "$$") for path in headers)
    words = (w for w in (*listed, *escaped) if not re.sub(r"\\(.)", r"\1", w).startswith(unwanted))
    depfile.write_bytes(
        os.fsencode(" \\\n ".join([f"{target.rstrip()}:", *dict.fromkeys(words)]) + "\n")
    )
