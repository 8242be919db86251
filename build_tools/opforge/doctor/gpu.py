"""Whether the driver, torch and a package's GPU code fit this machine's GPUs and each other."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from opforge.base.context import Environ
from opforge.binary.model import DamagedBinaryError
from opforge.doctor.copies import PackageCopy
from opforge.doctor.interpreter import ImportTrial
from opforge.doctor.report import Finding, Report
from opforge.inputs.probe_cache import ProbeCache
from opforge.runtime import causes, gpus
from opforge.runtime.installation import Installation
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import Accelerator, Toolkit

_CAPABILITY = re.compile(r"\d+\.\d")  # other vendors name their architectures in other ways


def check_torch(
    install: Installation, trial: ImportTrial, environ: Environ, report: Report
) -> list[str]:
    """Checks torch against the driver and the GPUs, and returns their architectures."""
    listed = [gpu for a in accelerators.ALL for gpu in a.find_local_gpus(environ, ProbeCache())]
    local, driver = sorted({*(trial.gpus or listed)}), gpus.driver_version()
    report.facts["gpus"] = " ".join(local) or "none"
    report.facts["driver"] = f"NVIDIA's, for CUDA {driver}" if driver else "none"
    if (torch := install.torch) is None:
        return local
    if local and not torch.gpu_kind:
        problem, fix = "it cannot use this machine's GPU", install.another_torch("GPU")
        report.findings.append(
            Finding("cpu-torch", "torch", problem, str(torch), fix, is_fault=False)
        )
    if driver and gpus.is_too_old(driver, torch.cuda):
        fix = f"upgrade the driver, or {install.another_torch(f'CUDA {gpus.release(driver)[0]}')}"
        problem, found = f"it needs a driver for CUDA {torch.cuda}", f"a driver for CUDA {driver}"
        report.findings.append(Finding("old-driver", "torch", problem, found, fix))
    code = [_as_capability(name) for name in trial.torch_code]
    for gpu in trial.gpus if code else ():
        if cause := causes.no_code(code, gpus.release(gpu), install):
            cause = cause._replace(fix=install.another_torch(f"compute capability {gpu}"))
            report.findings.append(_with_code("torch", cause, code))
    return local


def check_toolkit(toolkit: Toolkit) -> Iterator[Finding]:
    driver = gpus.driver_version()
    if toolkit.accelerator.name == "cuda" and driver and gpus.is_too_old(driver, toolkit.version):
        problem = f"the driver cannot run code for CUDA {toolkit.version}"
        fix = f"upgrade the driver, or set CUDA_HOME to a CUDA {gpus.release(driver)[0]} toolkit"
        found = f"a driver for CUDA {driver}"
        yield Finding("old-driver", "nvcc", problem, found, fix, is_fault=False)


def check_package(copy: PackageCopy, local: Sequence[str], report: Report) -> None:
    install, record = copy.install, copy.install.record
    code = {item: _code_in(copy, item) for item in accelerators.ALL}
    built = [f"{item.title} {' '.join(names)}" for item, names in code.items() if names]
    report.facts["gpu code"] = "; ".join(built) or "none"
    if not (install.torch and install.torch.gpu_kind):
        return
    if not built and not _calls_gpu_libraries(copy):
        report.findings += _cpu_only(copy)
    driver = gpus.driver_version()
    if driver and gpus.is_too_old(driver, record.get("cuda")):
        report.findings.append(
            Finding.of(install.name, causes.of_it(causes.old_driver(driver, install)))
        )
    names = [name for found in code.values() for name in found if _CAPABILITY.match(name)]
    for gpu in filter(_CAPABILITY.match, local if names else ()):
        cause = causes.no_code(names, gpus.release(gpu), install)
        if cause and not record.get("cuda_runs_on_any"):
            report.findings.append(_with_code(install.name, cause, names))
    if record.get("rocm"):
        report.findings += _of_rocm_build(copy, install.torch.hip, local)


def _of_rocm_build(copy: PackageCopy, hip: str | None, local: Sequence[str]) -> Iterator[Finding]:
    install, record = copy.install, copy.install.record
    if not gpus.has_rocm(hip, record["rocm"]):
        yield Finding.of(install.name, causes.of_it(causes.needs_rocm(record["rocm"], install)))
        return
    names = [name.partition(":")[0] for name in record["rocm_archs"]]  # `local` has no features
    for gpu in () if record.get("rocm_runs_on_any") else local:
        if gpu.startswith("gfx") and (cause := causes.no_amd_code(names, gpu, install)):
            yield _with_code(install.name, cause, names)


def _with_code(subject: str, cause: causes.Cause, code: Sequence[str]) -> Finding:
    found = f"{cause.found}, and code for {' '.join(code)}"
    return Finding.of(subject, causes.of_it(cause)._replace(found=found))


def _cpu_only(copy: PackageCopy) -> Iterator[Finding]:
    """Reports a CPU build under a GPU torch. It is only a warning if no GPU build may exist."""
    install = copy.install
    links_torch = map(causes.TORCH_LIBRARY.match, copy.needed)
    version = install.distribution.version if install.distribution else ""
    declared = _declares_gpu_kernels(copy.location)
    is_fault = version.endswith("cpu") if declared is None else declared
    if declared is not False and (is_fault or install.record.get("libraries") or any(links_torch)):
        problem = "it is a CPU build, with no compiled kernels for GPU tensors"
        fix = f"{'' if is_fault else 'if you need them and it has any, '}{install.build_for_gpu()}"
        yield Finding(
            "cpu-build", install.name, problem, str(install.torch), fix, is_fault=is_fault
        )


def _declares_gpu_kernels(folder: Path) -> bool | None:
    """Whether its ops.yaml names compiled ones; None if it has no such file."""
    keys = {item.dispatch_key for item in accelerators.ALL}
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        operators = json.loads((folder / "_ops.json").read_bytes())["operators"]
        return any(keys & ({*op["backends"]} - {*op.get("python", ())}) for op in operators)
    return None


def _calls_gpu_libraries(copy: PackageCopy) -> bool:
    for item in accelerators.ALL:
        drivers = (pattern for group in item.driver_libraries.values() for pattern in group)
        patterns = (*item.torch_libraries, *item.runtime_libraries, *drivers)
        is_linked = any(fnmatchcase(name, pattern) for name in copy.needed for pattern in patterns)
        if is_linked or copy.install.record.get(item.name):
            return True
    return False


def _code_in(copy: PackageCopy, accelerator: Accelerator) -> list[str]:
    if listed := copy.install.record.get(f"{accelerator.name}_archs"):
        return list(listed)
    found: set[str] = set()
    for library in copy.binaries:
        with suppress(DamagedBinaryError):  # which has a finding of its own
            found |= accelerator.architectures_of(library)
    return sorted(found, key=lambda name: (gpus.release(name), name))


def _as_capability(name: str) -> str:
    """Turns "sm_90a" into "9.0a", and "compute_120" into "12.0+PTX"."""
    plain = re.sub(r"\w+_(\d+)(\d)", r"\1.\2", name)
    return f"{plain}+PTX" if name.startswith("compute_") else plain
