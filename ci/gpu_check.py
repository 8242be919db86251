"""Tests and benchmarks a CUDA wheel of normkernels on this machine's GPU.

Run it from a checkout, with a Python that has a CUDA build of torch and pytest. It installs
nothing and uses no network. It exits with 1 if a step fails; timings never make a step fail.
"""

import argparse
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NoReturn

EXTENSION = Path(__file__).resolve().parent.parent / "extension"
TESTS = EXTENSION / "tests"
SANITIZERS = ("memcheck", "racecheck", "synccheck")
# With --short, the second of the run by which each step has ended. One that is early leaves the
# next more time.
DEADLINES = {
    "selfcheck": 50,
    "tests": 190,
    "memcheck": 270,
    "racecheck": 360,
    "synccheck": 420,
    "benchmark": 470,
}
NO_SANITIZER = "NOT RUN; put the CUDA toolkit's compute-sanitizer on PATH"
SHORT_TESTS = ("every_kernel", "cuda", "enable", "errors", "quantized", "accuracy")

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
    parser.add_argument("--short", action="store_true", help="end within eight minutes")
    parser.add_argument("--only", choices=DEADLINES, help="run one step")
    for step in "tests", "benchmark":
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


def find_sanitizer() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)


def commands(arguments: argparse.Namespace) -> dict[str, list[str] | None]:
    """Each step's command, or None if its program is missing."""
    device = "cpu" if arguments.rehearse else "cuda"
    pytest = [sys.executable, "-m", "pytest", "--installed", "-q", "-p", "no:cacheprovider"]
    benchmark = [sys.executable, str(EXTENSION / "benchmarks" / "gpu.py"), f"--device={device}"]
    # The slow tests too, but for the pretrained models, which would have to be downloaded.
    selection = [str(TESTS), "-m", "slow or not slow", f"--ignore={TESTS / 'test_models.py'}"]
    if arguments.short:
        selection = [str(TESTS / f"test_{name}.py") for name in SHORT_TESTS]
        selection += ["-k", f"{device} and not decomposition and not variants"]
        benchmark += ["--short", "--no-compile"]
    sanitizer = find_sanitizer()

    def sanitized(tool: str) -> list[str] | None:
        command = [*pytest, str(TESTS / "test_every_kernel.py"), "-k", device]
        if arguments.rehearse:
            return command
        options = ["--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=normkernels"]
        return [sanitizer, *options, *command] if sanitizer else None

    return {
        "selfcheck": [sys.executable, "-m", "normkernels._selfcheck"],
        "tests": [*pytest, *selection, *arguments.tests_args],
        **{tool: sanitized(tool) for tool in SANITIZERS},
        "benchmark": [*benchmark, *arguments.benchmark_args],
    }


def run(step: str, command: list[str], folder: str, seconds: float | None) -> str:
    """Runs the command with the package in `folder`, and says how it ended."""
    search_path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search_path, "PYTHONDONTWRITEBYTECODE": "1"}
    if step == "memcheck":  # in torch's pool, a stray access would land in another tensor
        environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True) as process:
        try:
            return "ok" if process.wait(seconds) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            return "OUT OF TIME"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)  # with what compute-sanitizer started


def main() -> int:
    arguments = parse_arguments()
    for module in "torch", "pytest":
        if importlib.util.find_spec(module) is None:
            refuse(f"{sys.executable} has no {module}", "run this with a Python that has it")

    start = time.monotonic()

    def seconds_for(step: str) -> float | None:
        deadline = DEADLINES["benchmark" if arguments.only else step]
        return start + deadline - time.monotonic() if arguments.short else None

    results = {}
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        unpack(arguments.wheel, Path(scratch))
        if not arguments.rehearse:
            probe = [sys.executable, "-c", REQUIRE_GPU]
            if (outcome := run("probe", probe, scratch, seconds_for("tests"))) != "ok":
                print(f"The search for a GPU: {outcome}", file=sys.stderr)
                return 1
        for step, command in commands(arguments).items():
            if arguments.only in (None, step):
                print(f"\n== {step}, after {time.monotonic() - start:.0f} s", flush=True)
                results[step] = (
                    run(step, command, scratch, seconds_for(step)) if command else NO_SANITIZER
                )

    print("\nRehearsed on the CPU; no CUDA kernel ran." if arguments.rehearse else "\nOn the GPU:")
    for step, outcome in results.items():
        print(f"  {step}: {outcome}")
    if results.get("benchmark") == "OUT OF TIME":
        del results["benchmark"]
    return 0 if set(results.values()) <= {"ok"} else 1


if __name__ == "__main__":
    sys.exit(main())
