"""Times commands, and prints Markdown tables."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Sample:
    wall: float
    cpu: float
    """User and system seconds of the command and its children. Other load hardly changes it."""
    peak_mb: float
    output: str


def measure(*command, cwd=None, **env):
    """Run a command, which must succeed. Keyword arguments are added to the environment."""
    words = [str(word) for word in command]
    variables = os.environ | {name: str(value) for name, value in env.items()}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # or we would time Python's compiler
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.perf_counter()
        child = subprocess.Popen(words, cwd=cwd, env=variables, stdout=log, stderr=log)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if child.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{output}")
    return Sample(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)


def best_of(repeats, contenders, clock="wall"):
    """The quickest Sample of each function. They take turns, so that noise hits all alike."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(repeats)]
    return {
        name: min((samples[name] for samples in rounds), key=lambda s: getattr(s, clock))
        for name in contenders
    }


def seconds(value):
    return f"{value:.3f} s" if value < 0.1 else f"{value:.2f} s" if value < 10 else f"{value:.1f} s"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)
