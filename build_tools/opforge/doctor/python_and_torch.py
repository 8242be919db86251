"""Chooses the Python to examine, and checks that its torch can be imported."""

import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

from opforge.base import process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.doctor.interpreter import Crash, ImportFailure, ImportTrial, Interpreter, PythonInfo
from opforge.doctor.report import Finding, Report
from opforge.runtime import causes
from opforge.toolchain import target


def choose(python: str | None, environ: Environ) -> Interpreter:
    """Returns the named Python, else the first that has torch, else the first of all."""
    in_shell = process.first_on_path(["python", "python3"], environ)

    def interpreter(path: str) -> Interpreter:
        is_active = os.path.dirname(path) == os.path.dirname(in_shell or "")
        return Interpreter(path, environ, is_active)

    if python:
        return interpreter(target.executable_of(python, "--python", environ))
    own = sys.prefix if sys.prefix != sys.base_prefix else None
    prefixes = filter(None, [environ.get("VIRTUAL_ENV"), environ.get("CONDA_PREFIX"), own, ".venv"])
    found = [process.first_on_path([f"{prefix}/bin/python"], environ) for prefix in prefixes]
    candidates = [interpreter(path) for path in dict.fromkeys([*found, in_shell]) if path]
    for candidate in candidates:
        with suppress(ConfigError):
            if candidate.locate(None).torch:
                return candidate
    return next(iter(candidates), interpreter(sys.executable))


def describe(seen: PythonInfo, report: Report) -> None:
    torch = seen.torch
    report.facts["system"] = " ".join([f"Linux {platform.machine()},", *platform.libc_ver()])
    report.facts["python"] = f"{seen.version} ({seen.executable})"
    report.facts["torch"] = (
        f"{str(torch).removeprefix('torch ')} ({torch.folder})" if torch else "none"
    )


def hiding_script(seen: PythonInfo) -> Finding | None:
    """A torch.py that `import torch` finds first. It explains every other failure."""
    torch = seen.torch
    if torch and torch.version == "?" and (script := torch.folder / "torch.py").is_file():
        problem = f"{script} is imported in its place"
        return Finding("broken-torch", "torch", problem, "", "rename that file")
    return None


def check_import(python: Interpreter, seen: PythonInfo, trial: ImportTrial, report: Report) -> None:
    for failed in (trial.torch_failure, trial.failure):
        if isinstance(failed, ImportFailure) and failed.hiding:
            name, problem = Path(failed.hiding).stem, f"{failed.hiding} is imported in its place"
            fix = "rename that file"
            report.findings.append(
                Finding("hidden-module", name, problem, "", fix, error=failed.text)
            )
            return
    if not (seen.torch and (failure := trial.torch_failure)):
        return
    install = python.installation("torch", seen.torch.folder, {}, seen)
    error = failure.output if isinstance(failure, Crash) else failure.text
    problem, found = f"its import {failure if isinstance(failure, Crash) else 'fails'}", ""
    version = seen.torch.version
    # With its requirements, which hold the GPU vendor's libraries.
    options = ["--force-reinstall"]
    if isinstance(failure, ImportFailure) and not f"{failure.missing or 'torch'}.".startswith(
        "torch."
    ):
        problem, options = f"it imports {failure.missing}, which is not installed", []
    fix = f"run `{install.pip('install', *options, f'torch=={version}')}`"
    fix += ", with the index that it came from" * ("+" in version)
    if (cause := causes.of_error(error, install)).kind in ("old-glibc", "old-libstdc++"):
        problem, found = f"{problem}: {cause.problem}", cause.found
        is_at_hand = cause.fix.startswith("set ")
        fix = cause.fix if is_at_hand else "use a newer system or container, or an older torch"
    report.findings.append(Finding("broken-torch", "torch", problem, found, fix, error=error))
