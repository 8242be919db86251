"""Times torch-scatter under opforge against its own setup.py, with the same compiler and cores."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

TESTS = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(TESTS), str(TESTS.parent / "build_tools")]

import real_projects  # noqa: E402
from harness import make_environment, opforge, opforge_command  # noqa: E402

REQUIREMENT = "torch-scatter==2.1.2"
EDITED = "csrc/cpu/scatter_cpu.cpp"
NO_OP_RUNS = 5


class Time(NamedTuple):
    wall: float
    cpu: float


def timed(title, command, cwd, variables, runs=1):
    def once():
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        env = os.environ | variables
        result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        wall, after = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        if result.returncode != 0:
            sys.exit(result.stdout + result.stderr)
        return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    taken = Time(*map(statistics.median, zip(*(once() for _ in range(runs)), strict=True)))
    load = os.getloadavg()[0]
    print(f"{title}: {taken.wall:.2f} s, {taken.cpu:.2f} s of CPU, load {load:.1f}", flush=True)
    return taken


def edit(root):
    with open(root / EDITED, "a") as file:
        file.write(f"int edited_{time.time_ns()}() {{ return 1; }}\n")


def time_setup_py(scratch, python):
    root = real_projects.unpack(REQUIREMENT, scratch / "own", python)
    build = (
        [python, "setup.py", "build_ext", "--inplace"],
        root,
        real_projects.own_build_variables(),
    )
    cold = timed("setup.py, cold", *build)
    no_op = timed("setup.py, no-op", *build, runs=NO_OP_RUNS)
    # Its setup.py turns ninja off, and would then compile both files of the edited library.
    setup_py = root / "setup.py"
    setup_py.write_text(setup_py.read_text().replace("use_ninja=False", "use_ninja=True"))
    edit(root)
    timed("setup.py, change to ninja", *build)
    edit(root)
    return cold, timed("setup.py with ninja, edit", *build), no_op


def time_opforge(scratch, python):
    def checkout(name):
        root = real_projects.unpack(REQUIREMENT, scratch / name, python)
        target = make_environment(scratch / f"{name}-env", python)
        opforge("migrate", root, "--python", target)
        variables = {"CCACHE_DIR": str(scratch / "ccache"), "USE_CCACHE": "1", "USE_CUDA": "0"}
        return opforge_command("rebuild", "--python", target), root, variables

    build = checkout("first")
    cold = timed("opforge, cold", *build)
    no_op = timed("opforge, no-op", *build, runs=NO_OP_RUNS)
    edit(scratch / "first")
    edited = timed("opforge, edit", *build)
    return cold, edited, no_op, timed("opforge, second checkout", *checkout("second"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch")
    python = parser.parse_args().python
    with tempfile.TemporaryDirectory(prefix="opforge-bench-") as scratch:
        theirs = time_setup_py(Path(scratch), python)
        ours = time_opforge(Path(scratch), python)
    cases = ("cold build", "one source edited", "no-op", "second checkout, against our cold build")
    print("\n| Case | Before | opforge | Ratio | CPU before | CPU opforge | CPU ratio |")
    print("|---" * 7 + "|")
    for case, before, after in zip(cases, (*theirs, ours[0]), ours, strict=True):
        cells = (
            f"{b:.2f} s | {a:.2f} s | {b / a:.1f}x" for b, a in zip(before, after, strict=True)
        )
        print(f"| {case} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
