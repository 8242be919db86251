"""Times torch-scatter under opforge against its own setup.py, with the same compiler and cores."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from timing import measure, seconds, table

TESTS = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(TESTS), str(TESTS.parent / "build_tools")]

import real_projects  # noqa: E402
from harness import make_environment, opforge, opforge_command  # noqa: E402

REQUIREMENT = "torch-scatter==2.1.2"
EDITED = "csrc/cpu/scatter_cpu.cpp"
NO_OP_RUNS = 5


def timed(title, command, cwd, variables, runs=1):
    samples = [measure(*command, cwd=cwd, **variables) for _ in range(runs)]
    median = sorted(samples, key=lambda sample: sample.wall)[runs // 2]
    load = os.getloadavg()[0]
    print(f"{title}: {seconds(median.wall)}, {seconds(median.cpu)} of CPU, load {load:.1f}")
    return median


def compared(before, after):
    return seconds(before), seconds(after), f"{before / after:.1f}x"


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
    # Its setup.py turns ninja off. With ninja, which first compiles all again, an edit is quicker.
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
    rows = [
        (case, *compared(before.wall, after.wall), *compared(before.cpu, after.cpu))
        for case, before, after in zip(cases, (*theirs, ours[0]), ours, strict=True)
    ]
    print(table(("Case", "Before", "opforge", "Ratio", "CPU before", "CPU after", "Ratio"), rows))


if __name__ == "__main__":
    main()
