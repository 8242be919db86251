"""Reads a build's steps from the files that CMake writes for ninja."""

import functools
import os
import re
from pathlib import Path

from opforge.base import files
from opforge.compile.steps import Step, StepKind

FILES = ("build.ninja", "CMakeFiles/rules.ninja")

_STATEMENT = re.compile(r"(?m)^build (.*)((?:\n  .*)*)")
_WORD = re.compile(r"(?:\$.|[^\s:$])+|:")
_LINK_VARIABLES = ("LINK_FLAGS", "LINK_PATH", "LINK_LIBRARIES")


def leave_depfiles_to_us(build_dir: Path) -> None:
    """ninja would misread some paths in them, and rebuild when a header is merely touched."""
    for file in (build_dir / name for name in FILES):
        text = re.sub(rb"(?m)^  (deps = .*|depfile = \$DEP_FILE)\n", b"", file.read_bytes())
        files.write_if_changed(file, text.replace(b"\n  depfile = ", b"\n  our_depfile = "))


def read_steps(build_dir: Path) -> list[Step]:
    """CMake writes each `build OUTPUTS: RULE INPUTS || ORDER-ONLY` on one line."""

    @functools.cache
    def absolute(word: str) -> str:
        path = _unescaped(word.removeprefix("${cmake_ninja_workdir}"))
        return os.path.normpath(os.path.join(build_dir, path))

    steps = []
    for line, below in _STATEMENT.findall(os.fsdecode((build_dir / FILES[0]).read_bytes())):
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


def _kind(rule: str) -> StepKind:
    return "compile" if "_COMPILER_" in rule else "link" if "_LINKER_" in rule else "generate"


def _unescaped(text: str) -> str:
    return re.sub(r"\$(.)", r"\1", text)
