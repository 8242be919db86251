"""Finds CMake and its kin, sets their environment, and stops what a killed run left behind."""

import importlib.util
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.toolchain import accelerators

OWNER = "OPFORGE_BUILD_DIR"
"""This variable marks the processes of one build folder."""
# The plan has applied these already, and CMake would add them a second time.
_HIDDEN_FROM_CMAKE = ("CFLAGS", "CXXFLAGS", "LDFLAGS")
_CMAKE_MAY_READ = ("CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE")


def find(name: str, environ: Environ) -> str:
    """The copy that is installed with opforge, else one on PATH."""
    folders = [os.path.dirname(sys.executable), environ.get("PATH", "")]
    if (spec := importlib.util.find_spec("cmake")) and spec.origin:
        folders.insert(0, os.path.join(os.path.dirname(spec.origin), "data", "bin"))
    found = shutil.which(name, path=os.pathsep.join(folders))
    if found is None:
        raise ConfigError(
            f"{name} was not found", fix="run `pip install cmake ninja patchelf` beside opforge"
        )
    return found


def variables(build_dir: Path, environ: Environ) -> dict[str, str]:
    hidden = {*_HIDDEN_FROM_CMAKE}.union(*(a.variables_hidden_from_cmake for a in accelerators.ALL))

    def is_passed(name: str) -> bool:
        unplanned = name.startswith("CMAKE_") and name not in _CMAKE_MAY_READ
        return not unplanned and name not in hidden

    passed = {name: value for name, value in environ.items() if is_passed(name)}
    return passed | {OWNER: str(build_dir), "PWD": str(build_dir)}


def kill_leftovers(build_dir: Path) -> None:
    """Stop the compilers that a killed build of this folder left running: they would write here."""
    mark = os.fsencode(f"{OWNER}={build_dir}")
    ended: set[int] = set()
    while running := set(_processes_with(mark)) - ended:  # one may start another before it dies
        for pid in running:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        ended |= running


def _processes_with(variable: bytes) -> Iterator[int]:
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            if variable in Path("/proc", pid, "environ").read_bytes().split(b"\0"):
                yield int(pid)
