"""Smoke tests of a wheel under each Python, torch and processor that it promises to serve."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from opforge.base import process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.release import environments, torch_builds
from opforge.release.jobs import Job, torch_requirement
from opforge.release.publish.manifest import SmokeTest
from opforge.release.settings import NEWEST, MatrixEntry
from opforge.toolchain import emulation, platforms
from opforge.verify import smoke

NATIVE = "native"


def processors(job: Job, entry: MatrixEntry) -> tuple[str, ...]:
    """The processors to test on. A GPU wheel is not emulated, having the same CPU code."""
    if job.is_emulated:
        return (job.platform.emulator,)
    emulates = len(job.platform.instruction_sets) > 1 and not (job.toolkit or job.cross)
    return (NATIVE, *entry.emulate) if emulates else (NATIVE,)


def require_emulator(job: Job, environ: Environ) -> None:
    if job.is_emulated:
        emulation.require_emulator(job.platform, environ)
        return
    emulated = {name for entry in job.matrix for name in processors(job, entry)} - {NATIVE}
    emulator = job.platform.emulator
    if emulated and not process.which(emulator, environ):
        raise ConfigError(
            f"the smoke matrix emulates {', '.join(sorted(emulated))}, but {emulator} is missing",
            fix="install qemu-user, or remove 'emulate' from the matrix",
        )


def with_torch_number(entry: MatrixEntry, environ: Environ) -> MatrixEntry:
    """Replaces "newest" by a version, so that no cache hides a new torch."""
    if entry.torch != NEWEST:
        return entry
    found = torch_builds.find("torch", None, entry.python, platforms.host(), environ)
    return replace(entry, torch=found.version.partition("+")[0])


def run(job: Job, wheel: Path, entry: MatrixEntry, processor: str, context: Context) -> SmokeTest:
    built = smoke.read(wheel)
    if job.is_emulated:
        torch = torch_requirement(entry.torch)
        result = smoke.smoke_emulated(built, job.platform, entry.python, torch, context)
    else:
        emulator = () if processor == NATIVE else (job.platform.emulator, "-cpu", processor)
        with _python_with_torch(job, entry, context) as python:
            result = smoke.smoke(built, python, context, emulator=emulator)
    return SmokeTest(
        python=entry.python,
        torch=result.torch,
        processor=processor if processor == NATIVE else f"{processor} (emulated)",
        isa=result.isa,
        cpu="ran" if result.ran_script else "loaded only",
        gpus=result.gpus,
    )


def _python_with_torch(
    job: Job, entry: MatrixEntry, context: Context
) -> AbstractContextManager[Path]:
    """A Python with nothing but torch; the smoke test leaves it unchanged."""
    python, wanted = entry.python, torch_requirement(entry.torch)
    label = job.torch_label if job.is_tied_to_torch or job.toolkit is None else None
    torch = torch_builds.find(wanted, label, python, job.platform, context.environ)
    name, recipe = f"python-{python}-torch-{torch.version}", (job.platform.machine, torch.version)
    requirements = [torch.requirement, *torch.companions]
    return environments.python_with(requirements, python, name, recipe, context)
