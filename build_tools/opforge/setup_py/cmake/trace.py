"""What the build that CMake has generated depends on, besides its compiles and links."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from opforge.base.context import Environ
from opforge.base.redaction import Redactor
from opforge.compile.cmake.custom_commands import is_plain
from opforge.compile.cmake.observations import Observations
from opforge.inputs import programs, state
from opforge.plan.model import BuildPlan

CUSTOM = "the custom command"

_NAME_OUTPUTS = ("OUTPUT", "BYPRODUCTS")
_KEYWORD = re.compile(r"[A-Z]{3,}(_[A-Z]+)*")
_NAME_THEIR_INPUTS = ("add_custom_command", "add_custom_target", "fetchcontent_declare")
# Python code that only prints facts of the installed packages, such as where torch lies.
_PACKAGES = r"(torch|sys|sysconfig|site|platform|distutils|os|numpy|pybind11|nanobind)\b[\w.]*"
_ASKS_PYTHON = re.compile(
    rf"-m {_PACKAGES}( --[\w-]+)+"
    rf"|-c\s+((import {_PACKAGES}( as \w+)?(, *{_PACKAGES})*|from {_PACKAGES} import [\w, ]+"
    r"|(print|sys\.stdout\.write)\([^\n]*\))[;\s]*)+"
)
_LOOKS_FURTHER = re.compile(r"open|load|exec|eval|__import__|\bos\.(?!path\.(dirname|join)\b)")


class BuildInputs(Observations):
    def __init__(self, trace: Path, plan: BuildPlan, folder: str, environ: Environ) -> None:
        """`folder` is CMake's build folder."""
        self.unknown: list[str] = []
        """The steps whose inputs cannot be known."""
        self.targets: list[str] = []
        """The custom ones that run whenever they are asked for, and only then."""
        self.installed: list[str] = []
        """The files and folders that are installed as they are."""
        self.writes_outside = False
        """Whether a custom command has an output outside the build folder."""
        self._python, self._environ = plan.target.python.executable, environ
        self._needed: set[str] = set()
        super().__init__(trace, plan.project, Path(folder), environ)
        self.unknown += sorted(self._needed & {*self.targets})
        self.unknown = [*map(Redactor(environ), self.unknown)]
        read = {*self.files, *self.scripts, *self.written}
        self.rows += [state.describe(state.CONTENT, path) for path in read]

    def on_call(self, name: str, arguments: list[str], file: str, folder: str) -> None:
        words = [word for argument in arguments for word in argument.split(";")]
        if name == "execute_process" and file in self.programs:
            self._add_processes(arguments, folder)
        elif name in ("exec_program", "externalproject_add") or (
            name == "install" and {"CODE", "SCRIPT"} & {*words}
        ):
            self.unknown.append(f"{name}({words[0]} ...)")
        elif name == "install" and words[0] in ("FILES", "PROGRAMS", "DIRECTORY"):
            paths = (os.path.normpath(os.path.join(folder, n)) for n in _sections(words)[0][1])
            self.installed += [path for path in paths if not f"{path}/".startswith(self._build)]
        elif name == "add_dependencies":
            self._needed.update(words[1:])
        elif name in _NAME_THEIR_INPUTS:
            self._add_custom(name, words, folder)

    def _add_processes(self, arguments: list[str], folder: str) -> None:
        place = dict(_sections(arguments)).get("WORKING_DIRECTORY", [self._build])[0]
        for command in (w for keyword, w in _sections(arguments) if keyword == "COMMAND" and w):
            text = " ".join(command[1:]).strip()
            is_python = command[0] == self._python
            if is_python and _ASKS_PYTHON.fullmatch(text) and not _LOOKS_FURTHER.search(text):
                continue
            known = programs.inputs_of(command, os.path.join(folder, place), self._environ, {})
            self.rows += [state.describe(*item, self._environ) for item in known or ()]
            self.unknown += [shlex.join(command)] if known is None else []

    def _add_custom(self, name: str, words: list[str], folder: str) -> None:
        parts = _sections(words[name != "add_custom_command" :])
        runs = any(keyword in ("", "ALL", "COMMAND") and rest for keyword, rest in parts)
        if name == "add_custom_target" and runs:
            (self.unknown if "ALL" in words else self.targets).append(words[0])
        if name == "add_custom_command":
            commands = (rest for keyword, rest in parts if keyword == "COMMAND" and rest)
            self.unknown += [f"{CUSTOM} {shlex.join(c)}" for c in commands if not is_plain(c)]
            made = (w for keyword, rest in parts if keyword in _NAME_OUTPUTS for w in rest)
            self.writes_outside |= any(
                ".." in w or (os.path.isabs(w) and not w.startswith(self._build)) for w in made
            )
        named = (word for keyword, rest in parts if keyword != "WORKING_DIRECTORY" for word in rest)
        for word in filter(None, named):
            path = os.path.normpath(os.path.join(folder, word.rpartition("=")[2] or word))
            if path.startswith(f"{self._project.root}/") and not path.startswith(self._build):
                self.files += [path] if "/" in word or os.path.isfile(path) else []
                if os.path.isdir(path) and "/" in word and name == "add_custom_command":
                    self.unknown.append(f"a custom command on {path}")


def rows_of_installed(paths: Iterable[str]) -> Iterator[state.Row]:
    for path in paths:
        yield state.describe(state.CONTENT, path)
        for parent, _, names in os.walk(path):
            if "__pycache__" not in parent:
                yield state.describe(state.LISTING, parent)
                yield from (state.describe(state.CONTENT, f"{parent}/{name}") for name in names)


def _sections(words: list[str]) -> list[tuple[str, list[str]]]:
    """Each keyword with the words that follow it. Those before the first come under ""."""
    found: list[tuple[str, list[str]]] = []
    for is_keyword, group in groupby(words, lambda word: bool(_KEYWORD.fullmatch(word))):
        if is_keyword:
            found += [(keyword, []) for keyword in group]
        elif found:
            found[-1][1].extend(group)
        else:
            found.append(("", [*group]))
    return found
