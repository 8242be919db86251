"""Runs CMake and ninja, and turns their output into ours."""

import importlib.util
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from opforge.base import log, process
from opforge.base.errors import BuildError, ConfigError, disk_full
from opforge.plan.planning import BuildPlan

_OWNER = "OPFORGE_BUILD_DIR"
_STATUS = re.compile(r"\[opforge (\d+/\d+)\] (.*)")
_RELATIVE_PATH = re.compile(r"(^|from )((?:\.\.|ops|project|runtime|torch)/[^:]+)(?=:)")
_QUOTED_SOURCE = re.compile(r" *\d* \|")
_UNDEFINED = re.compile(r"undefined (?:reference to .|(?:hidden )?symbol: )([\w:]+)")
# The plan has these already, and CMake would add them a second time.
_CMAKE_WOULD_READ = ("CFLAGS", "CXXFLAGS", "CUDAFLAGS", "LDFLAGS", "CUDAARCHS", "CUDAHOSTCXX")
_CMAKE_MAY_READ = ("CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE")


def program(name: str) -> str:
    """cmake, ctest or ninja: the copy installed with opforge, else one on PATH."""
    folders = [os.path.dirname(sys.executable), os.environ.get("PATH", "")]
    if (spec := importlib.util.find_spec("cmake")) and spec.origin:
        folders.insert(0, os.path.join(os.path.dirname(spec.origin), "data", "bin"))
    found = shutil.which(name, path=os.pathsep.join(folders))
    if found is None:
        raise ConfigError(
            f"{name} was not found", fix="run `pip install cmake ninja` beside opforge"
        )
    return found


def configure(build_dir: Path) -> None:
    command = [
        program("cmake"),
        "-S.",
        "-B.",
        "-GNinja",
        f"-DCMAKE_MAKE_PROGRAM={program('ninja')}",
    ]
    result = process.attempt(command, cwd=build_dir, env=_environment(build_dir))
    if result.stderr.strip():
        log.say(result.stderr.strip(), sys.stderr)
    if result.returncode != 0:
        raise _diagnose(["CMake"], result.stderr)


def restat(build_dir: Path, outputs: list[str]) -> None:
    command = [program("ninja"), "-t", "restat", *outputs]
    process.capture(command, cwd=build_dir, failure="ninja could not update its log")


def build(
    plan: BuildPlan, target: str, variables: dict[str, str], announce: Callable[[str, str], None]
) -> None:
    """`announce` gets the count and ninja's description of each step as it ends."""
    build_dir = plan.build_dir
    failed: list[str] = []
    messages: list[str] = []
    skip_command = False

    def real_path(match: re.Match[str]) -> str:
        return match[1] + os.path.normpath(build_dir / match[2])

    def on_line(line: str) -> None:
        nonlocal skip_command
        if status := _STATUS.match(line):
            announce(status[1], status[2])
        elif line.startswith("FAILED: "):
            failed.append(line)
            skip_command = True
        elif skip_command:
            skip_command = False
        elif not line.startswith(("ninja: no work", "ninja: build stopped")):
            if not _QUOTED_SOURCE.match(line):
                messages.append(line)
            log.say(_RELATIVE_PATH.sub(real_path, line), sys.stderr)

    command = [program("ninja"), f"-j{plan.jobs.value}", target]
    env = _environment(build_dir) | variables | {"NINJA_STATUS": "[opforge %f/%t] "}
    if process.stream(command, on_line, cwd=build_dir, env=env) != 0:
        raise _diagnose(failed, "\n".join(messages))


def end_strays(build_dir: Path) -> None:
    """Stop the compilers that a killed build of this folder left running: they would write here."""
    mark = os.fsencode(f"{_OWNER}={build_dir}")
    ended: set[int] = set()
    while strays := set(_processes_with(mark)) - ended:  # one may start another before it dies
        for pid in strays:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        ended |= strays


def _processes_with(variable: bytes) -> Iterator[int]:
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            if variable in Path("/proc", pid, "environ").read_bytes().split(b"\0"):
                yield int(pid)


def _environment(build_dir: Path) -> dict[str, str]:
    def is_passed(name: str) -> bool:
        unplanned = name.startswith("CMAKE_") and name not in _CMAKE_MAY_READ
        return not unplanned and name not in _CMAKE_WOULD_READ

    passed = {name: value for name, value in os.environ.items() if is_passed(name)}
    return passed | {_OWNER: str(build_dir), "PWD": str(build_dir)}


def _diagnose(failed: list[str], output: str) -> BuildError:
    if "No space left on device" in output or "Disk quota exceeded" in output:
        return disk_full()
    killed = r"Killed signal|: Killed$|^Killed$|died due to signal 9|code=137|out of memory"
    if re.search(f"{killed}|memory exhausted", "\n".join([*failed, output]), re.MULTILINE):
        return BuildError(
            "a compiler was killed, most likely because memory ran out",
            fix="set MAX_JOBS lower, or give the machine or container more memory",
        )
    if re.search("error.*(TORCH_TARGET_VERSION|TORCH_STABLE_ONLY)", output):
        return BuildError(
            "a source includes a torch header that is no part of the stable ABI",
            fix='set abi = "aten" in [tool.opforge], or use only torch/csrc/stable and headeronly',
        )
    if re.search("Python.h.*(No such file|not found)", output):
        return BuildError(
            "a source includes Python.h, which was not found",
            fix="set python-module = true for its library; if it is set, install Python's headers",
        )
    missing = _UNDEFINED.findall(output)
    if missing:
        return BuildError(
            f"declared, but defined nowhere: {', '.join(dict.fromkeys(missing))}",
            fix="write it with the declared signature, in a file that `sources` matches",
        )
    return BuildError("the build failed", fix="correct the first error above")
