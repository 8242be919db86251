"""Has CMake configure a build folder, and asks it which files it read."""

import json
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Context
from opforge.compile import programs
from opforge.compile.diagnosis import diagnose
from opforge.compile.ninja import manifest
from opforge.compile.steps import Step

QUERY = ".cmake/api/v1/query/cmakeFiles-v1"
"""While this file exists, CMake lists its inputs."""

_REPLIES = ".cmake/api/v1/reply"
_CACHE = "CMakeCache.txt"
_OUTPUTS = (*manifest.FILES, _CACHE, "compile_commands.json")


def run(build_dir: Path, context: Context, *, forget_cache: bool) -> None:
    if forget_cache:
        files.remove(build_dir / _CACHE)
    files.remove(build_dir / _REPLIES)  # CMake would not mend a damaged one
    cmake, ninja = (programs.find(name, context.environ) for name in ("cmake", "ninja"))
    command = [cmake, "-S.", "-B.", "-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}"]
    env = programs.variables(build_dir, context.environ)
    result = process.attempt(command, cwd=build_dir, env=env)
    if result.stderr.strip():
        context.log.diagnostic(result.stderr.strip())
    if result.returncode != 0:
        raise diagnose(["CMake"], result.stderr)


def as_step(build_dir: Path) -> Step:
    inputs = []
    for reply in (build_dir / _REPLIES).glob("cmakeFiles-v1-*.json"):
        try:
            listed = json.loads(reply.read_bytes())["inputs"]
        except (ValueError, KeyError):
            continue
        inputs += [str(build_dir / item["path"]) for item in listed]
    return Step("configure", [str(build_dir / name) for name in _OUTPUTS], inputs)
