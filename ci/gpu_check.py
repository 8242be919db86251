"""Tests and benchmarks a CUDA wheel of normkernels on this machine's GPU.

Run it from a checkout, with a Python that has a CUDA build of torch and pytest. It installs
nothing and uses no network. It exits with 1 if a step fails; timings never make a step fail.
"""

import argparse
import importlib.util
import os
import shlex
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NoReturn

EXTENSION = Path(__file__).resolve().parent.parent / "extension"
STEPS = ("selfcheck", "tests", "benchmark")

# Without this, the tests would pass on the CPU alone.
REQUIRE_GPU = """
import sys, torch, normkernels
if torch.version.cuda is None:
    sys.exit(f"error: torch {torch.__version__} is a CPU build\\n  fix: use a CUDA build of torch")
if not torch.cuda.is_available():
    sys.exit("error: torch sees no GPU\\n  fix: check nvidia-smi and CUDA_VISIBLE_DEVICES")
info = normkernels.build_info()
if "normkernels._C_cuda" not in info["loaded"]:
    sys.exit("error: the wheel's CUDA library did not load\\n  fix: see the warning above")
print(torch.cuda.get_device_name(), "with torch", torch.__version__)
print("normkernels", info["version"], "for", *info["cuda_archs"])
"""


def refuse(problem: str, fix: str) -> NoReturn:
    print(f"error: {problem}\n  fix: {fix}", file=sys.stderr)
    sys.exit(2)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--only", choices=STEPS, help="run one step")
    for step in STEPS[1:]:
        parser.add_argument(
            f"--{step}-args", type=shlex.split, default=[], metavar="WORDS", help="passed on"
        )
    parser.add_argument("--rehearse", action="store_true", help="run the same steps on the CPU")
    return parser.parse_args()


def unpack(wheel: Path, folder: Path) -> None:
    fix = "build one with `USE_CUDA=1 nox -s wheel`"
    try:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    except (OSError, zipfile.BadZipFile) as problem:
        refuse(f"cannot read the wheel {wheel}: {problem}", fix)
    if not (folder / "normkernels" / "_C_cuda.so").is_file():
        refuse(f"{wheel.name} is not a CUDA wheel of normkernels", fix)


def commands(arguments: argparse.Namespace) -> dict[str, list[str]]:
    tests = EXTENSION / "tests"
    # The slow tests too, but for the pretrained models, which would have to be downloaded.
    selection = ["-m", "slow or not slow", f"--ignore={tests / 'test_models.py'}"]
    pytest = ["-m", "pytest", str(tests), "--installed", "-q", "-p", "no:cacheprovider"]
    benchmark = str(EXTENSION / "benchmarks" / "gpu.py")
    device = "cpu" if arguments.rehearse else "cuda"
    return {
        "selfcheck": ["-m", "normkernels._selfcheck"],
        "tests": [*pytest, *selection, *arguments.tests_args],
        "benchmark": [benchmark, f"--device={device}", *arguments.benchmark_args],
    }


def main() -> int:
    arguments = parse_arguments()
    for module in "torch", "pytest":
        if importlib.util.find_spec(module) is None:
            refuse(f"{sys.executable} has no {module}", "run this with a Python that has it")

    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        unpack(arguments.wheel, Path(scratch))
        search_path = os.pathsep.join(filter(None, [scratch, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": search_path, "PYTHONDONTWRITEBYTECODE": "1"}

        def passes(*words: str) -> bool:
            return subprocess.call([sys.executable, *words], cwd=scratch, env=environment) == 0

        if not arguments.rehearse and not passes("-c", REQUIRE_GPU):
            return 1
        results = {}
        for step, command in commands(arguments).items():
            if arguments.only in (None, step):
                print(f"\n== {step}", flush=True)
                results[step] = passes(*command)

    print("\nRehearsed on the CPU; no CUDA kernel ran." if arguments.rehearse else "\nOn the GPU:")
    for step, passed in results.items():
        print(f"  {step}: {'ok' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
