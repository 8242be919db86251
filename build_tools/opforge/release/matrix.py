"""Smoke tests of a wheel under each Python, torch and processor that it promises to serve."""

import platform
import shutil
import tempfile
from dataclasses import replace
from functools import cache as once
from pathlib import Path

from opforge.base.errors import ConfigError
from opforge.release import cache, uv
from opforge.release.publish.manifest import Outcome, Trial
from opforge.release.settings import NEWEST, Environment, Job, torch_requirement
from opforge.verify.smoke import CudaState, smoke

NATIVE = "native"
_EMULATOR = "qemu-x86_64"
_CUDA_OUTCOMES: dict[CudaState, Outcome] = {
    "absent": "not built",
    "not loaded": "not loaded",
    "loaded": "loaded only",
    "ran": "ran",
}


def processors(job: Job, environment: Environment) -> tuple[str, ...]:
    """Instruction-set levels exist on x86-64 only, and a CUDA wheel has the same CPU code."""
    emulates = platform.machine() == "x86_64" and job.cuda is None
    return (NATIVE, *environment.emulate) if emulates else (NATIVE,)


def require_emulator(job: Job) -> None:
    emulated = {name for entry in job.matrix for name in processors(job, entry)} - {NATIVE}
    if emulated and not shutil.which(_EMULATOR):
        raise ConfigError(
            f"the smoke matrix emulates {', '.join(sorted(emulated))}, but {_EMULATOR} is missing",
            fix="install qemu-user, or remove 'emulate' from the matrix",
        )


@once
def resolved(environment: Environment) -> Environment:
    """With a number for "newest", so that no cache hides a new torch."""
    if environment.torch != NEWEST:
        return environment
    with tempfile.NamedTemporaryFile("w", suffix=".in") as wanted:
        print("torch", file=wanted, flush=True)
        pinned = uv.run(
            *("pip", "compile", "--no-deps", "--no-header", "--no-annotate", "--only-binary=torch"),
            *(f"--python-version={environment.python}", wanted.name),
            failure=f"cannot find the newest torch for Python {environment.python}",
            fix="check the network and the index settings",
        )
    return replace(environment, torch=pinned.strip().removeprefix("torch=="))


def run(wheel: Path, environment: Environment, processor: str) -> Trial:
    runner = () if processor == NATIVE else (_EMULATOR, "-cpu", processor)
    result = smoke(wheel, _interpreter(environment), runner=runner)
    return {
        "python": environment.python,
        "torch": result.torch,
        "processor": f"{processor} (emulated)" if runner else processor,
        "isa": result.isa,
        "cpu": "ran" if result.ran_script else "loaded only",
        "cuda": _CUDA_OUTCOMES[result.cuda],
    }


def _interpreter(environment: Environment) -> Path:
    """An environment with nothing but torch; the smoke test leaves it unchanged."""
    python, torch = environment.python, environment.torch

    def make(folder: Path) -> None:
        install = (
            "pip",
            "install",
            "--python",
            uv.create(folder, python),
            torch_requirement(torch),
        )
        # PyPI has no labelled builds such as +cpu. PyTorch's own index has, and uv knows it.
        label = torch.partition("+")[2]
        if not label or uv.succeeds(*install) is None:
            uv.run(
                *install,
                *([f"--torch-backend={label}"] if label else []),
                failure=f"cannot install torch {torch} for Python {python}",
                fix="check the network, and that this torch has wheels for this Python",
            )

    return cache.folder(f"python-{python}-torch-{torch}", platform.machine(), make) / "bin/python"
