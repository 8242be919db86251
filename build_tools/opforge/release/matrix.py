"""Smoke tests of a wheel under each Python, torch and processor that it promises to serve."""

import tempfile
from dataclasses import replace
from pathlib import Path

from opforge.base import process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.release import cache, uv
from opforge.release.jobs import Job, torch_requirement
from opforge.release.publish.manifest import Coverage, SmokeTest
from opforge.release.settings import NEWEST, MatrixEntry
from opforge.toolchain.environments import VirtualEnvironment
from opforge.verify import smoke

NATIVE = "native"

_COVERAGE: dict[smoke.GpuState, Coverage] = {
    "absent": "not built",
    "not loaded": "not loaded",
    "loaded": "loaded only",
    "ran": "ran",
}


def processors(job: Job, entry: MatrixEntry) -> tuple[str, ...]:
    """Emulation tests the choice among instruction sets. A GPU wheel has the same CPU code."""
    emulates = len(job.platform.instruction_sets) > 1 and job.toolkit is None
    return (NATIVE, *entry.emulate) if emulates else (NATIVE,)


def require_emulator(job: Job, environ: Environ) -> None:
    emulated = {name for entry in job.matrix for name in processors(job, entry)} - {NATIVE}
    emulator = job.platform.emulator
    if emulated and not process.which(emulator, environ):
        raise ConfigError(
            f"the smoke matrix emulates {', '.join(sorted(emulated))}, but {emulator} is missing",
            fix="install qemu-user, or remove 'emulate' from the matrix",
        )


def with_torch_number(entry: MatrixEntry, environ: Environ) -> MatrixEntry:
    """With a number for "newest", so that no cache hides a new torch."""
    if entry.torch != NEWEST:
        return entry
    with tempfile.NamedTemporaryFile("w", suffix=".in") as wanted:
        Path(wanted.name).write_text("torch\n")
        pinned = uv.run(
            *("pip", "compile", "--no-deps", "--no-header", "--no-annotate", "--only-binary=torch"),
            *(f"--python-version={entry.python}", wanted.name),
            environ=environ,
            failure=f"cannot find the newest torch for Python {entry.python}",
            fix="check the network and the index settings",
        )
    return replace(entry, torch=pinned.removeprefix("torch=="))


def run(job: Job, wheel: Path, entry: MatrixEntry, processor: str, context: Context) -> SmokeTest:
    emulator = () if processor == NATIVE else (job.platform.emulator, "-cpu", processor)
    python = _environment(job, entry, context).python
    result = smoke.smoke(smoke.read(wheel), python, context, emulator=emulator)
    return SmokeTest(
        python=entry.python,
        torch=result.torch,
        processor=f"{processor} (emulated)" if emulator else processor,
        isa=result.isa,
        cpu="ran" if result.ran_script else "loaded only",
        gpus={accelerator: _COVERAGE[state] for accelerator, state in result.gpus.items()},
    )


def _environment(job: Job, entry: MatrixEntry, context: Context) -> VirtualEnvironment:
    """One with nothing but torch; the smoke test leaves it unchanged."""
    python, torch, environ = entry.python, entry.torch, context.environ

    def make(folder: Path) -> None:
        environment = VirtualEnvironment(folder)
        environment.create(uv.find_python(python, context), environ)
        install = ("pip", "install", "--python", environment.python, torch_requirement(torch))
        # PyPI has no labelled builds such as +cpu. PyTorch's own index has, and uv knows it.
        label = torch.partition("+")[2]
        if not label or uv.attempt(*install, environ=environ) is None:
            uv.run(
                *install,
                *([f"--torch-backend={label}"] if label else []),
                environ=environ,
                failure=f"cannot install torch {torch} for Python {python}",
                fix="check the network, and that this torch has wheels for this Python",
            )

    name = f"python-{python}-torch-{torch}"
    return VirtualEnvironment(cache.folder(name, job.platform.machine, make, context))
