"""Times commands, and prints Markdown tables."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_COMPILERS = ("cc1plus", "cicc", "cudafe++", "ptxas")


@dataclass(frozen=True)
class Sample:
    wall: float
    cpu: float
    """User and system seconds of the command and its children. Other load hardly changes it."""
    peak_mb: float
    output: str
    compiler_mb: float = 0
    """The peak of the largest compiler process, as seen ten times a second."""


def measure(*command, cwd=None, **env):
    """Run a command, which must succeed. Keyword arguments are added to the environment."""
    words = [str(word) for word in command]
    variables = os.environ | {name: str(value) for name, value in env.items()}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # or we would time Python's compiler
    mark = variables["MEASURED_BY"] = f"benchmark-{os.getpid()}"
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.perf_counter()
        child = subprocess.Popen(words, cwd=cwd, env=variables, stdout=log, stderr=log)
        peaks, is_over = [0], threading.Event()
        threading.Thread(target=_watch_compilers, args=(mark, peaks, is_over)).start()
        _, child.returncode, usage = os.wait4(child.pid, 0)
        is_over.set()
        wall = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if child.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{output}")
    cpu = usage.ru_utime + usage.ru_stime
    return Sample(wall, cpu, usage.ru_maxrss / 1024, output, max(peaks) / 1024)


def _watch_compilers(mark, peaks, is_over):
    while not is_over.wait(0.1):
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError):
                is_compiler = Path("/proc", pid, "comm").read_text().strip() in _COMPILERS
                if is_compiler and mark.encode() in Path("/proc", pid, "environ").read_bytes():
                    status = Path("/proc", pid, "status").read_text()
                    peaks += map(int, re.findall(r"VmHWM:\s*(\d+)", status))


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
