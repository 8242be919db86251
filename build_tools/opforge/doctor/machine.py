"""Whether this machine can build an extension. The searches are those of a build."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from opforge.base import defaults, files, process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.base.versions import release_of
from opforge.compile import programs
from opforge.cxx.command import CACHE_PROGRAMS
from opforge.doctor import gpu, python_and_torch
from opforge.doctor.interpreter import Interpreter
from opforge.doctor.report import Finding, Report
from opforge.inputs.probe_cache import ProbeCache
from opforge.project.flags import WORDS
from opforge.toolchain import accelerators, compiler
from opforge.toolchain import target as targets
from opforge.toolchain.accelerators.interface import Accelerator, Toolkit
from opforge.toolchain.compiler import Compiler
from opforge.toolchain.target import Target

_COMPILERS: dict[Literal["CXX", "CC"], str] = {"CXX": "c++", "CC": "cc"}
_SOURCE = "#include <string>\nstd::string name(int number) { return std::to_string(number); }\n"


def check(python: Interpreter, report: Report, *, was_named: bool) -> None:
    environ, seen = python.environ, python.locate(None)
    python_and_torch.describe(seen, report)
    trial, install = python.try_import(None), python.installation("torch", None, {}, seen)
    python_and_torch.check_import(python, seen, trial, report)
    found = None
    if seen.torch is None:
        instead = "" if was_named else ", or let a build install one in an environment of its own"
        problem, fix = "it has no torch", f"{install.pip('install', 'torch')}{instead}"
        report.findings.append(Finding("no-torch", "python", problem, "", fix, is_fault=was_named))
    elif not report.has("broken-torch"):
        found = targets.find(python.executable, "", environ, ProbeCache())
    target = found or targets.not_yet_installed(Path(python.executable), "", environ)
    if found:
        report.findings += _headers(found, install.reinstall())
    cxx = _compilers(target, environ, report)
    _build_tools(environ, report)
    toolkits = [_toolkit(item, target, cxx, environ, report) for item in accelerators.ALL]
    local = gpu.check_torch(install, trial, environ, report)
    for toolkit in filter(None, toolkits):
        report.findings += _toolkit_fits(toolkit, target, local)
    _caches(environ, report)


def _headers(target: Target, reinstall: str) -> Iterator[Finding]:
    torch, python = target.torch, target.python
    if not os.path.isdir(folder := f"{torch.prefix}/include/ATen"):
        yield Finding("no-headers", "torch", "its headers are missing", f"no {folder}", reinstall)
    if not os.path.isfile(file := f"{python.include}/Python.h"):
        problem = "its headers are missing, which a Python module needs"
        fix = "install them (on Debian: apt install python{}.{}-dev)".format(
            *release_of(python.version)
        )
        yield Finding("no-headers", "python", problem, f"no {file}", fix, is_fault=False)
    if release_of(torch.version) < release_of(first := defaults.table("torch")["first-stable"]):
        problem = f"the stable ABI needs torch {first} or newer"
        fix = 'upgrade torch, or set abi = "aten" in [tool.opforge]'
        yield Finding("old-torch", "torch", problem, torch.version, fix, is_fault=False)


def _compilers(target: Target, environ: Environ, report: Report) -> Compiler | None:
    """Checks both compilers, and returns the one for C++ if it works."""
    cxx = None
    for variable, label in _COMPILERS.items():
        try:
            found = compiler.find(variable, environ, ProbeCache())
            report.facts[label] = f"{found.family} {found.version} ({found.command[0]})"
            if variable == "CXX":
                _build_library(found, target.torch.cxx_standard, environ)
                cxx = found
        except ConfigError as error:
            report.facts.setdefault(label, "none")
            is_fault = variable == "CXX"  # few projects have C sources
            report.findings.append(Finding.of_error("compiler", label, error, is_fault=is_fault))
    return cxx


def _build_library(cxx: Compiler, standard: int, environ: Environ) -> None:
    variables = [name for name in ("CPPFLAGS", "CXXFLAGS", "LDFLAGS") if environ.get(name)]
    options = [word for name in variables for word in compiler.split_words(name, environ)]
    with files.scratch_folder() as scratch:
        (scratch / "trial.cpp").write_text(_SOURCE)
        command = [*cxx.command, f"-std=c++{standard}", "-shared", "-fPIC", "trial.cpp"]
        result = process.attempt([*command, *options], env=environ, cwd=scratch)
        if result.returncode == 0:
            return
        fix = "install a newer GCC or Clang with its C++ library, and set CXX to it"
        if options and process.attempt(command, env=environ, cwd=scratch).returncode == 0:
            fix = f"correct or unset {' or '.join(variables)}"
    problem = f"it cannot build a small library as C++{standard}"
    raise ConfigError(problem, *result.stderr.strip().splitlines()[-3:], fix=fix)


def _build_tools(environ: Environ, report: Report) -> None:
    for name in ("cmake", "ninja"):
        try:
            path = programs.find(name, environ)
        except ConfigError as error:
            report.facts[name] = "none"
            report.findings.append(Finding.of_error("build-tool", name, error))
            continue
        version = release_of(process.attempt([path, "--version"], env=environ).stdout)
        report.facts[name] = f"{'.'.join(map(str, version)) or 'broken'} ({path})"
        if version < release_of(oldest := defaults.table("build")[name]):
            problem = f"a build needs {oldest} or newer"
            fix = f"run `pip install -U {name}` beside opforge"
            report.findings.append(Finding("build-tool", name, problem, report.facts[name], fix))


def _toolkit(
    accelerator: Accelerator, target: Target, cxx: Compiler | None, environ: Environ, report: Report
) -> Toolkit | None:
    name = accelerator.compiler_name
    requested = WORDS.get(environ.get(accelerator.flag, "").lower())
    is_used = bool(accelerator.version_in(target.torch)) if requested is None else requested
    path = accelerator.locate_compiler(target, environ)
    report.facts[name] = path or "none"
    if path is None and is_used:
        error = accelerator.compiler_not_found(environ)
        if not requested:
            error.message = f"it was not found, so a build leaves out the {accelerator.title} code"
        report.findings.append(
            Finding.of_error("gpu-compiler", name, error, is_fault=bool(requested))
        )
    if path is None or cxx is None:
        return None
    try:
        toolkit = accelerator.inspect(path, cxx, environ, ProbeCache())
    except ConfigError as error:
        report.findings.append(Finding.of_error("gpu-compiler", name, error, is_fault=is_used))
        return None
    report.facts[name] = f"{toolkit.version} ({path})"
    return toolkit if is_used else None


def _toolkit_fits(toolkit: Toolkit, target: Target, local: list[str]) -> Iterator[Finding]:
    accelerator, name = toolkit.accelerator, toolkit.accelerator.compiler_name
    try:
        if target.torch.is_installed:
            accelerator.check_fits_aten(toolkit, target.torch)
    except ConfigError as error:
        yield Finding.of_error("gpu-compiler", name, error, is_fault=False)
    if unknown := [gpu for gpu in local if gpu not in toolkit.architectures]:
        problem = f"it cannot compile for this machine's GPU, which is {unknown[0]}"
        found = f"a compiler for {' '.join(sorted(toolkit.architectures, key=release_of))}"
        variable = next(iter(accelerator.variables_to_choose("")))
        fix = f"set {variable} to a toolkit that knows {unknown[0]}"
        yield Finding("gpu-compiler", name, problem, found, fix, is_fault=False)
    yield from gpu.check_toolkit(toolkit)


def _caches(environ: Environ, report: Report) -> None:
    is_wanted = bool(WORDS.get(environ.get("USE_CCACHE", "").lower()))
    program = process.first_on_path(CACHE_PROGRAMS if is_wanted else ["ccache"], environ)
    report.facts["cache"] = program or "none"
    folders = {"XDG_CACHE_HOME": files.user_cache(environ)}
    if program is None:
        problem = "there is no ccache on PATH, so each new build folder compiles in full"
        fix = "install it (on Debian: apt install ccache)"
        report.findings.append(Finding("cache", "cache", problem, "", fix, is_fault=is_wanted))
    elif os.path.basename(program) == "ccache":
        result = process.attempt([program, "--get-config", "cache_dir"], env=environ)
        if result.returncode == 0:
            folders["CCACHE_DIR"] = Path(result.stdout.strip())
            report.facts["cache"] += f", in {folders['CCACHE_DIR']}"
        else:
            fix, error = "correct its settings, or set USE_CCACHE=0", result.stderr.strip()
            report.findings.append(Finding("cache", "ccache", "it fails", "", fix, error=error))
    for variable, folder in folders.items():
        nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        if not (nearest.is_dir() and files.is_writable(folder)):
            fix = f"set {variable} to a folder of your own"
            report.findings.append(Finding("cache", "cache", f"cannot write to {folder}", "", fix))
