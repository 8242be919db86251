"""Times torch-scatter under opforge against setuptools with ninja, on the same cores."""

import argparse
import os
import re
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
NO_OP_RUNS, EDIT_RUNS = 7, 3
# Its setup.py would build every C++ file a second time, for libraries without CUDA.
WITH_CUDA = {"FORCE_ONLY_CUDA": "1", "USE_CUDA": "1", "TORCH_CUDA_ARCH_LIST": "8.0"}


def median_of(samples):
    return sorted(samples, key=lambda sample: sample.wall)[len(samples) // 2]


class Checkout:
    def __init__(self, title, root, command, variables):
        self.title, self.root, self._command, self._variables = title, root, command, variables

    def build(self, case, runs=1):
        median = median_of(
            [measure(*self._command, cwd=self.root, **self._variables) for _ in range(runs)]
        )
        said = (
            f"{seconds(median.wall)}, {seconds(median.cpu)} of CPU, load {os.getloadavg()[0]:.1f}"
        )
        print(f"{self.title}, {case}: {said}", flush=True)
        return median

    def edit(self, name):
        with open(self.root / name, "a") as file:
            file.write(f"int edited_{time.time_ns()}() {{ return 1; }}\n")
        return self.build(f"{name} edited")


def with_setuptools(folder, python, variables):
    """Its setup.py turns ninja off, which is slower."""
    root = real_projects.unpack_from_index(REQUIREMENT, folder)
    setup_py = root / "setup.py"
    setup_py.write_text(setup_py.read_text().replace("use_ninja=False", "use_ninja=True"))
    own = real_projects.own_build_variables() | variables
    if variables:  # a small toolkit lacks cuSPARSE's headers, which opforge takes from torch's
        folders = Path(python).parents[1].glob("lib/*/site-packages/nvidia/cu[0-9]*/include")
        flags = " ".join(f"-idirafter{folder}" for folder in folders)
        own |= {
            "CPPFLAGS": flags,
            "NVCC_APPEND_FLAGS": " ".join(f"-Xcompiler={f}" for f in flags.split()),
        }
        own["PATH"] += os.pathsep + os.environ["PATH"]
    return Checkout("setuptools", root, [python, "setup.py", "build_ext", "--inplace"], own)


def with_opforge(folder, python, variables, migrate):
    """The checkouts beside each other share their caches, which begin empty."""
    root = real_projects.unpack_from_index(REQUIREMENT, folder)
    target = make_environment(folder.with_name(f"{folder.name}-env"), python)
    if migrate:
        opforge("migrate", root, "--python", target)
    caches = {"CCACHE_DIR": folder.parent / "ccache", "XDG_CACHE_HOME": folder.parent / "cache"}
    own = {"USE_CCACHE": "1", "USE_CUDA": "0"} | caches | variables
    return Checkout("opforge", root, opforge_command("rebuild", "--python", target), own)


def row(case, theirs, ours):
    ratios = (f"{theirs.wall / ours.wall:.1f}x", f"{theirs.cpu / ours.cpu:.1f}x")
    memory = f"{theirs.peak_mb:.0f} and {ours.peak_mb:.0f} MB"
    return case, seconds(theirs.wall), seconds(ours.wall), *ratios, memory


def edited(checkouts, name):
    """They take turns, because a virtual machine's speed drifts by a third within minutes."""
    rounds = [[item.edit(name) for item in checkouts] for _ in range(EDIT_RUNS)]
    return map(median_of, zip(*rounds, strict=True))


def for_the_cpu(scratch, python, migrate):
    first = with_opforge(scratch / "first", python, {}, migrate)
    both = with_setuptools(scratch / "own", python, {}), first
    yield row("First build, empty caches", *(item.build("cold") for item in both))
    yield row("Nothing changed", *(item.build("no-op", NO_OP_RUNS) for item in both))
    yield row("One source edited", *edited(both, "csrc/cpu/scatter_cpu.cpp"))
    second = with_opforge(scratch / "second", python, {}, migrate)
    (second.root / "csrc/unused.h").write_text("int unused();\n")
    built = second.build("second checkout")
    hits = re.search(r"cache: (.*)\)", built.output)[1]
    yield f"Second checkout with an unused header: {hits}", "", seconds(built.wall), "", "", ""


def with_cuda(scratch, python, migrate):
    first = with_opforge(scratch / "first", python, WITH_CUDA, migrate)
    both = with_setuptools(scratch / "own", python, WITH_CUDA), first
    yield row("With CUDA: first build, empty caches", *(item.build("cold") for item in both))
    yield row("With CUDA: one kernel edited", *edited(both, "csrc/cuda/scatter_cuda.cu"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch")
    parser.add_argument("--cuda-python", default=os.environ.get("OPFORGE_TEST_CUDA_PYTHON"))
    parser.add_argument("--migrate", action="store_true", help="do not build with its setup.py")
    arguments, rows = parser.parse_args(), []
    for part, python in ((for_the_cpu, arguments.python), (with_cuda, arguments.cuda_python)):
        if python is None:
            print("For the CUDA rows, set OPFORGE_TEST_CUDA_PYTHON to a Python with a CUDA torch.")
            continue
        with tempfile.TemporaryDirectory(prefix="opforge-bench-") as scratch:
            rows += part(Path(scratch), python, arguments.migrate)
    header = ("Case", "setuptools", "opforge", "Quicker by", "In CPU time", "Largest process")
    print(table(header, rows))


if __name__ == "__main__":
    main()
