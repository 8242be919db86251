"""Reads a build's steps from the files that CMake writes for ninja."""

import functools
import os
import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

from opforge.base import files
from opforge.compile.steps import Step, StepKind

FILES = ("build.ninja", "CMakeFiles/rules.ninja")

_ORDERED = ".ordered.ninja"
_STATEMENT = re.compile(r"(?m)^build (.*)((?:\n  .*)*)")
_WORD = re.compile(r"(?:\$.|[^\s:$])+|:")
_LINK_VARIABLES = ("LINK_FLAGS", "LINK_PATH", "LINK_LIBRARIES")


def leave_depfiles_to_us(build_dir: Path) -> None:
    """ninja would misread some paths in them, and rebuild when a header is merely touched."""
    for file in (build_dir / name for name in FILES):
        text = re.sub(rb"(?m)^  (deps = .*|depfile = \$DEP_FILE)\n", b"", file.read_bytes())
        files.write_if_changed(file, text.replace(b"\n  depfile = ", b"\n  our_depfile = "))


def in_order(build_dir: Path, outputs: Sequence[str]) -> str:
    """Names a copy that has the steps of `outputs` in this order, in which ninja starts them."""
    text, rank = _text(build_dir), {path: number for number, path in enumerate(outputs)}

    def rank_of(statement: re.Match[str]) -> int:
        return rank.get(_absolute(build_dir, _WORD.findall(statement[1])[0]), -1)

    moved = iter(sorted((s for s in _STATEMENT.finditer(text) if rank_of(s) >= 0), key=rank_of))
    ordered = _STATEMENT.sub(lambda s: next(moved)[0] if rank_of(s) >= 0 else s[0], text)
    (build_dir / _ORDERED).write_bytes(os.fsencode(ordered))
    return _ORDERED


def read_steps(build_dir: Path) -> list[Step]:
    """CMake writes each `build OUTPUTS: RULE INPUTS || ORDER-ONLY` on one line."""
    absolute = functools.cache(functools.partial(_absolute, build_dir))
    steps = []
    for line, below in _STATEMENT.findall(_text(build_dir)):
        words = [word for word in _WORD.findall(line.partition(" ||")[0]) if word != "|"]
        colon, variables = words.index(":"), dict(re.findall(r"\n  (\w+) = (.*)", below))
        if (rule := words[colon + 1]) != "phony":
            outputs = [*dict.fromkeys(map(absolute, words[:colon]))]
            inputs = [*map(absolute, words[colon + 2 :])]
            depfile = variables.get("our_depfile") or variables.get("DEP_FILE", "")
            options = " ".join(variables.get(name, "") for name in _LINK_VARIABLES)
            steps.append(
                Step(
                    _kind(rule), outputs, inputs, depfile and absolute(depfile), _unescaped(options)
                )
            )
    return steps


def custom_commands_before(build_dir: Path, outputs: Sequence[str]) -> dict[str, str]:
    """The shell text of each that these outputs wait for, by its own first output."""
    statements: dict[str, tuple[str, list[str], re.Match[str] | None]] = {}
    for line, below in _STATEMENT.findall(_text(build_dir)):
        words = _WORD.findall(line)
        paths, colon = [_absolute(build_dir, word) for word in words], words.index(":")
        command = re.search(r"\n  COMMAND = (.*)", below)
        made = (word not in ("|", "||") for word in words[:colon])
        statements |= dict.fromkeys(compress(paths, made), (paths[0], paths[colon + 2 :], command))
    found, waiting = dict[str, str](), [str(build_dir / name) for name in outputs]
    while waiting:
        first, inputs, command = statements.pop(waiting.pop(), ("", [], None))
        found |= {first: _unescaped(command[1])} if command else {}
        waiting += inputs
    return found


def _text(build_dir: Path) -> str:
    return os.fsdecode((build_dir / FILES[0]).read_bytes())


def _absolute(build_dir: Path, word: str) -> str:
    path = _unescaped(word.removeprefix("${cmake_ninja_workdir}"))
    return os.path.normpath(os.path.join(build_dir, path))


def _kind(rule: str) -> StepKind:
    return "compile" if "_COMPILER_" in rule else "link" if "_LINKER_" in rule else "generate"


def _unescaped(text: str) -> str:
    return re.sub(r"\$(.)", r"\1", text)
