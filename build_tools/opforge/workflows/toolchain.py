"""Brings a GPU compiler that fits the target's torch, and a GCC that this compiler accepts."""

import os
import sys
from pathlib import Path

from opforge.base import defaults, process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.base.versions import release_of
from opforge.inputs.probe_cache import ProbeCache
from opforge.project import flags
from opforge.project.globs import walk
from opforge.project.loading import load_settings
from opforge.toolchain import accelerators, compiler, downloads, environments, platforms
from opforge.toolchain.accelerators.interface import Accelerator, HostCompilerError, Toolkit
from opforge.toolchain.target import Target
from opforge.toolchain.target_choice import target_installing_if_needed
from opforge.workflows.building import BuildRequest


def wanted_accelerator(
    request: BuildRequest, target: Target, context: Context
) -> Accelerator | None:
    """That of the target's torch, if the project has sources for it and no flag turns it off."""
    given, root = {**context.environ, **request.flags}, request.root
    for item in (item for item in accelerators.ALL if item.version_in(target.torch)):
        names = (item.flag, flags.opposite(item.flag) or "")
        on, off = (flags.WORDS.get(given.get(name, "").lower()) for name in names)
        if on is not False and not off and any(map(item.compiles, walk(root))):
            return item
    return None


def with_toolchain(request: BuildRequest, context: Context) -> Context:
    """The context for a build, with the variables that choose whatever had to be fetched."""
    target = request.python
    if not isinstance(target, Target):
        project = load_settings(request.root)
        target = target_installing_if_needed(project, target, context, ProbeCache())
    accelerator = wanted_accelerator(request, target, context)
    version = (accelerator and accelerator.version_in(target.torch)) or ""
    if accelerator is None or not accelerator.conda_packages(version):
        return context
    try:
        context, toolkit = _with_host_compiler(accelerator, target, context)
    except _UnfitError as problem:
        context.log.say(f"{problem.message}, and torch is for {accelerator.title} {version}")
        chosen = accelerator.variables_to_choose(_fetch_toolkit(accelerator, version, context))
        context, toolkit = _with_host_compiler(accelerator, target, context.with_variables(chosen))
    if process.which(accelerator.compiler_name, context.environ) == toolkit.compiler:
        return context
    # Many a setup.py looks only there.
    folders = [os.path.dirname(toolkit.compiler), *os.get_exec_path(context.environ)]
    return context.with_variables({"PATH": os.pathsep.join(folders)})


def working_toolkit(accelerator: Accelerator, target: Target, environ: Environ) -> Toolkit:
    """The one that a build would take. It raises if that does not fit torch and the local GPUs."""
    name, cache = accelerator.compiler_name, ProbeCache()
    version = release_of(accelerator.version_in(target.torch) or "")
    if (path := accelerator.locate_compiler(target, environ)) is None:
        raise _UnfitError(f"There is no {name}", fix=accelerator.compiler_not_found(environ).fix)
    cxx = compiler.find("CXX", environ, cache)
    try:
        toolkit = accelerator.inspect(path, cxx, environ, cache)
    except ConfigError as problem:
        if isinstance(problem, HostCompilerError) and release_of(problem.version)[0] == version[0]:
            raise
        raise _UnfitError(problem.message, *problem.details, fix=problem.fix) from None
    own = release_of(toolkit.version)
    lacks_gpu = {*accelerator.find_local_gpus(environ, cache)} - {*toolkit.architectures}
    if own[0] != version[0] or (own < version and lacks_gpu):
        raise _UnfitError(
            f"{path} is for {accelerator.title} {toolkit.version}",
            fix=f"set {accelerator.home_variable} to a toolkit of torch's version",
        )
    return toolkit


class _UnfitError(ConfigError):
    """It takes another toolkit, and not only another host compiler."""


def _with_host_compiler(
    accelerator: Accelerator, target: Target, context: Context
) -> tuple[Context, Toolkit]:
    try:
        return context, working_toolkit(accelerator, target, context.environ)
    except HostCompilerError as problem:
        if (newest := accelerator.newest_gcc(problem.version)) is None:
            raise
        context.log.say(problem.message)
    oldest = min(newest, defaults.table("fetched")["gcc"])
    names = (f"g++-{major}" for major in range(newest, oldest - 1, -1))
    cxx = process.first_on_path(names, context.environ) or _fetch_gcc(oldest, context)
    context.log.say(f"Using {cxx}")
    chosen = dict.fromkeys(("CXX", *accelerator.host_variables), cxx)
    context = context.with_variables(chosen | {"CC": "gcc".join(cxx.rsplit("g++", 1))})
    return context, working_toolkit(accelerator, target, context.environ)


def _fetch_toolkit(accelerator: Accelerator, version: str, context: Context) -> str:
    from_pip = accelerator.pip_packages(version)
    packages = from_pip or accelerator.conda_packages(version)
    name, source = accelerator.compiler_name, "pip" if from_pip else "conda-forge"
    fix = f"or set {accelerator.home_variable} to a toolkit, or set {accelerator.flag}=0"

    def make(prefix: Path) -> None:
        _announce(f"{name} {version}", source, f"toolkit-from-{source}", prefix, context)
        if from_pip:
            arguments = ["install", "--only-binary=:all:", f"--target={prefix}", *packages]
            failure, check = f"pip could not fetch {name} {version}", f"check pip's settings, {fix}"
            environments.pip(sys.executable, arguments, context, failure=failure, fix=check)
        else:
            downloads.install_from_conda(name, prefix, packages, context.environ, other_fix=fix)

    recipe = (packages, platforms.host().name)
    prefix = downloads.folder(f"{accelerator.name}-{version}", recipe, make, context)
    candidates = accelerator.compiler_candidates([f"{prefix}/bin/{name}"], [str(prefix)])
    program = process.first_on_path(candidates, context.environ) or f"{prefix}/bin/{name}"
    context.log.say(f"Using {program}")
    return str(Path(program).parents[1])


def _fetch_gcc(major: int, context: Context) -> str:
    host = platforms.host()

    def make(prefix: Path) -> None:
        _announce(f"GCC {major}", "conda-forge", "gcc", prefix, context)
        host.install_native_gcc(major, prefix, context)

    return host.gxx_in(downloads.folder(f"gcc-{major}", host.name, make, context))


def _announce(what: str, source: str, key: str, prefix: Path, context: Context) -> None:
    download, on_disk = defaults.table("fetched")["megabytes"][key]
    size = f"about {download} MB, and {on_disk} MB on disk"
    context.log.heading(f"Fetching {what} with {source} ({size}) into {prefix}")
