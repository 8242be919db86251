"""Which files each build step reads and writes, as CMake, the compiler and the linker told it."""

import functools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opforge.compile.ninja.deps_log import DepsLog

CMAKE_QUERY = ".cmake/api/v1/query/cmakeFiles-v1"
CMAKE_REPLIES = ".cmake/api/v1/reply"
_CMAKE_OUTPUTS = (
    "build.ninja",
    "CMakeFiles/rules.ninja",
    "CMakeCache.txt",
    "compile_commands.json",
)
_NINJA_WORD = re.compile(r"(?:\$.|[^\s:$])+|:")


class Step(NamedTuple):
    kind: str
    """configure, compile, link or generate."""
    outputs: list[str]
    """Deleting the first one makes the step run again."""
    inputs: list[str]


def configure_step(build_dir: Path) -> Step:
    inputs = []
    for reply in (build_dir / CMAKE_REPLIES).glob("cmakeFiles-v1-*.json"):
        try:
            listed = json.loads(reply.read_bytes())["inputs"]
        except (ValueError, KeyError):
            continue
        inputs += [str(build_dir / item["path"]) for item in listed]
    return Step("configure", [str(build_dir / name) for name in _CMAKE_OUTPUTS], inputs)


def ninja_steps(build_dir: Path, deps: DepsLog) -> list[Step]:
    @functools.cache
    def absolute(word: str) -> str:
        path = re.sub(r"\$(.)", r"\1", word.removeprefix("${cmake_ninja_workdir}"))
        return os.path.normpath(os.path.join(build_dir, path))

    steps = []
    for rule, written, read in _build_statements(build_dir / "build.ninja"):
        outputs = list(dict.fromkeys(map(absolute, written)))
        inputs = [*map(absolute, read), *deps.inputs(outputs[0])]
        kind = "compile" if "_COMPILER_" in rule else "link" if "_LINKER_" in rule else "generate"
        if kind == "link":
            inputs += _linker_inputs(build_dir, outputs[0])
        steps.append(Step(kind, outputs, inputs))
    return steps


def _build_statements(manifest: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """CMake writes each `build OUTPUTS: RULE INPUTS || ORDER-ONLY` on one line."""
    for line in os.fsdecode(manifest.read_bytes()).split("\n"):
        if line.startswith("build "):
            words = [word for word in _NINJA_WORD.findall(line.partition(" ||")[0]) if word != "|"]
            colon = words.index(":")
            if words[colon + 1] != "phony":
                yield words[colon + 1], words[1:colon], words[colon + 2 :]


def _linker_inputs(build_dir: Path, output: str) -> list[str]:
    """The linker's depfile ends with a line `path:` for each input. Only lld escapes them."""
    depfile = Path(f"{output}.d")
    lines = os.fsdecode(depfile.read_bytes()).split("\n") if depfile.is_file() else []
    paths = [re.sub(r"\\([ #])", r"\1", line[:-1]) for line in lines if line.endswith(":")]
    paths.append(str(depfile))  # if it is lost or damaged, the link runs again
    # The toolchain's paths go through symlinks and `..`, which normpath would get wrong.
    joined = [os.path.join(build_dir, path) for path in paths]
    return [os.path.realpath(path) if ".." in path else os.path.normpath(path) for path in joined]
