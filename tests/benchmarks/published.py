"""Times unchanged published projects under opforge against their own builds, on the same cores."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from timing import measure, seconds, table

TESTS = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(TESTS), str(TESTS.parent / "build_tools")]

import real_projects  # noqa: E402
from harness import make_environment, opforge_command  # noqa: E402

NO_OP_RUNS = 5


class Case(NamedTuple):
    requirement: str
    edited: str
    architectures: str = ""


CASES = {
    "large": Case("torch-scatter==2.1.2", "csrc/cpu/scatter_cpu.cpp"),
    "small": Case("chamferdist==1.0.3", "chamferdist/knn_cpu.cpp"),
    "cuda": Case("torchsort==0.1.10", "torchsort/isotonic_cuda.cu", "7.5;8.0;8.6;8.9;9.0"),
    "cmake": Case("torchmcubes", "cxx/mcubes_cpu.cpp"),
}


def median_of(samples):
    return sorted(samples, key=lambda sample: sample.wall)[len(samples) // 2]


class Checkout:
    def __init__(self, title, root, command, variables):
        self.title, self.root, self._command, self._variables = title, root, command, variables

    def build(self, case):
        sample = measure(*self._command, cwd=self.root, **self._variables)
        said = f"{seconds(sample.wall)}, {seconds(sample.cpu)} of CPU"
        print(f"{self.title}, {case}: {said}, load {os.getloadavg()[0]:.1f}", flush=True)
        return sample

    def edit(self, name):
        with open(self.root / name, "a") as file:
            file.write(f"int edited_{time.time_ns()}() {{ return 1; }}\n")
        return self.build(f"{name} edited")


def with_setuptools(case, folder, python, variables):
    """A setup.py that turns ninja off would be slower."""
    root = real_projects.unpack_from_index(case.requirement, folder / "project")
    setup_py = root / "setup.py"
    setup_py.write_text(setup_py.read_text().replace("use_ninja=False", "use_ninja=True"))
    own = real_projects.own_build_variables() | variables
    if case.architectures:
        own |= real_projects.with_nvidias_headers(python)
        own["PATH"] += os.pathsep + os.environ["PATH"]
    return Checkout("setuptools", root, [python, "setup.py", "build_ext", "--inplace"], own)


def with_scikit_build(case, folder, python, variables):
    """It keeps its build folder."""
    root = real_projects.checkout(case.requirement, folder / "project")
    pip = real_projects.pip(make_environment(folder / "env", python))
    measure(*pip, "install", "scikit-build-core", "pybind11", "cmake", "ninja")
    own = real_projects.own_build_variables() | variables
    ask = "import torch; print(torch.utils.cmake_prefix_path)"
    own["CMAKE_PREFIX_PATH"] = measure(python, "-c", ask).output.splitlines()[-1]
    command = [*pip, "install", "--no-build-isolation", "--no-deps", "-Cbuild-dir=build", "-e", "."]
    return Checkout("scikit-build-core", root, command, own)


def with_opforge(case, folder, python, variables):
    """Its caches begin empty."""
    root = real_projects.checkout(case.requirement, folder / "project")
    target = make_environment(folder / "env", python)
    if case is CASES["cmake"]:  # as for its own build, this is not timed
        measure(*real_projects.pip(target), "install", "scikit-build-core", "pybind11")
    caches = {"CCACHE_DIR": folder / "ccache", "XDG_CACHE_HOME": folder / "cache"}
    own = {"USE_CUDA": int(bool(case.architectures))} | caches | variables
    return Checkout(folder.name, root, opforge_command("rebuild", "--python", target), own)


def row(title, theirs, *ours):
    cells = (f"{seconds(item.wall)}, {theirs.wall / item.wall:.1f}x" for item in ours)
    return title, seconds(theirs.wall), *cells


def rows_of(case, scratch, python, flags, edits):
    variables = {"TORCH_CUDA_ARCH_LIST": case.architectures} if case.architectures else {}
    for name in ("own", *flags):
        (scratch / name).mkdir()
    with_its_own = with_scikit_build if case is CASES["cmake"] else with_setuptools
    checkouts = [with_its_own(case, scratch / "own", python, variables)]
    checkouts += [with_opforge(case, scratch / n, python, variables | f) for n, f in flags.items()]
    name, first = case.requirement.partition("==")[0], [item.build("cold") for item in checkouts]
    yield row(f"{name}: first build, empty caches", *first)
    # They take turns, because a virtual machine's speed drifts by a third within minutes.
    rounds = [[item.build("no-op") for item in checkouts] for _ in range(NO_OP_RUNS)]
    yield row(f"{name}: nothing changed", *map(median_of, zip(*rounds, strict=True)))
    rounds = [[item.edit(case.edited) for item in checkouts] for _ in range(edits)]
    edited = map(median_of, zip(*rounds, strict=True))
    yield row(f"{name}: `{os.path.basename(case.edited)}` edited", *edited)
    yield f"{name}: largest compiler process", *(f"{item.compiler_mb:.0f} MB" for item in first)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch")
    parser.add_argument("--cuda-python", default=os.environ.get("OPFORGE_TEST_CUDA_PYTHON"))
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--edits", type=int, default=3, help="of which the median counts")
    parser.add_argument("--only-stable", action="store_true", help="skip opforge without the flag")
    arguments, rows = parser.parse_args(), []
    flags = {} if arguments.only_stable else {"opforge": {}}
    flags["USE_STABLE_ABI=1"] = {"USE_STABLE_ABI": 1}
    for case in map(CASES.get, arguments.only):
        python = arguments.cuda_python if case.architectures else arguments.python
        if python is None:
            print("For the CUDA rows, set OPFORGE_TEST_CUDA_PYTHON to a Python with a CUDA torch.")
            continue
        if case is CASES["cmake"] and "OPFORGE_TEST_CHECKOUTS" not in os.environ:
            print("For the CMake rows, set OPFORGE_TEST_CHECKOUTS to a folder with torchmcubes.")
            continue
        with tempfile.TemporaryDirectory(prefix="opforge-bench-") as scratch:
            rows += rows_of(case, Path(scratch), python, flags, arguments.edits)
    print(table(("Case", "Its own build", *flags), rows))


if __name__ == "__main__":
    main()
