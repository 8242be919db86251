"""The toolchain of a wheel for another platform than the host's. Nothing of that platform runs."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from opforge.base import process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.base.versions import release_of
from opforge.cxx import flag_paths
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.project import named_folders, requirements
from opforge.project.flags import Choices, Switch
from opforge.project.model import Project
from opforge.toolchain import accelerators, compiler, downloads, platforms, survey, target_choice
from opforge.toolchain import target as targets
from opforge.toolchain.accelerators.interface import Accelerator
from opforge.toolchain.platforms.interface import Platform
from opforge.toolchain.survey import Compilers, Toolchain
from opforge.toolchain.target import Python, Target, Torch

_SANITIZERS = ("USE_ASAN", "USE_UBSAN")


class CrossRequest(NamedTuple):
    platform: str
    python: str | None
    """The host's, as `--python` names it."""
    python_version: str | None


def prepare(
    project: Project, choices: Choices, request: CrossRequest, context: Context, cache: ProbeCache
) -> tuple[Project, Choices, Toolchain]:
    """What a plan for that platform is made from."""
    name = request.platform
    platform, environ = platforms.named(name), context.environ
    choices = _with_gpus_off_by_default(choices, name, platform)
    if platform is None:
        without = replace(project.settings, libraries={}, tests={}, libraries_optional=True)
        project, compilers = replace(project, settings=without), Compilers(compiler.ABSENT, None)
        target = _this_python(f"--platform {name}", environ)
        return project, choices, survey.survey(project, choices, target, compilers, environ, cache)
    own = _own_compiler(platform, environ, cache)
    cxx = environ["CXX"] if own else platform.cross_compiler(context)
    compilers = survey.find_compilers(project, _with_compilers(cxx, own, environ), cache)
    on_host = _python_on_host(project, request.python, context, cache)
    on_host = on_host._replace(version=request.python_version or on_host.version)
    target = Target(
        python=_with_headers_for(platform, on_host, project, context),
        torch=_torch(project, platform, on_host, context),
        platform=platform,
        origin=f"--platform {name}",
        cross_tag=platform.wheel_tag if own else platform.portable_tag,
    )
    for accelerator in (item for item in accelerators.ALL if choices.requested(item.flag)):
        folder = _toolkit_folder(accelerator, project, target, context, cache)
        environ = {**environ, **accelerator.variables_to_choose(str(folder))}
    return project, choices, survey.survey(project, choices, target, compilers, environ, cache)


def _with_gpus_off_by_default(choices: Choices, name: str, platform: Platform | None) -> Choices:
    """Turns unset GPU flags off, and refuses flags that this platform cannot have."""
    obstacles: dict[str, str | None] = dict.fromkeys(_SANITIZERS, "it is for builds that run here")
    for item in accelerators.ALL:
        obstacles[item.flag] = item.cross_obstacle(platform) if platform else "it compiles nothing"
    for flag, obstacle in obstacles.items():
        if obstacle and choices.requested(flag):
            raise ConfigError(
                f"{flag}=1 ({choices.switches[flag].origin}) does not go with --platform {name}",
                obstacle,
                fix=f"add -C {flag}=0",
            )
    off = {item.flag: Switch(False, "the default with --platform") for item in accelerators.ALL}
    return choices._replace(switches=off | choices.switches)


def _toolkit_folder(
    accelerator: Accelerator, project: Project, target: Target, context: Context, cache: ProbeCache
) -> Path:
    environ = {name: value for name, value in context.environ.items() if name != "CXX"}
    if (found := accelerator.locate_compiler(target, environ)) is None:
        raise accelerator.compiler_not_found(environ)
    toolkit = accelerator.inspect(found, compiler.find("CXX", environ, cache), environ, cache)
    if obstacle := accelerator.cross_obstacle(target.platform, toolkit.version):
        raise ConfigError(
            f"{toolkit.compiler} cannot build for {target.platform.name}",
            obstacle,
            fix=f"use another toolkit, build on that platform, or add -C {accelerator.flag}=0",
        )
    written = [word for part in project.all_inputs for word in part.link_flags]
    options = flag_paths.with_plain_libraries(written)
    return accelerator.cross_toolkit(toolkit, target, options, context)


def _own_compiler(platform: Platform, environ: Environ, cache: ProbeCache) -> bool:
    """Whether $CXX builds for the platform. Often it names a compiler for the host."""
    if not environ.get("CXX"):
        return False
    cxx = compiler.find("CXX", environ, cache)

    def ask() -> Findings:
        answer = process.attempt([*cxx.command, "-dumpmachine"], env=environ).stdout.strip()
        return Findings({"triple": answer}, cxx.command[:1])

    return platform.is_named_by(cache.get(("triple", cxx.command, cxx.identity), ask)["triple"])


def _with_compilers(cxx: str, is_own: bool, environ: Environ) -> Environ:
    beside = re.sub(r"(g|clang)\+\+(?=[^/]*$)", lambda m: "gcc" if m[1] == "g" else "clang", cxx)
    return {**environ, "CXX": cxx, "CC": (environ.get("CC") if is_own else None) or beside}


def _this_python(origin: str, environ: Environ) -> Target:
    target = targets.not_yet_installed(Path(sys.executable), origin, environ)
    return target._replace(torch=target.torch._replace(version="none"))


def _python_on_host(
    project: Project, python: str | None, context: Context, cache: ProbeCache
) -> Python:
    """The Python that runs generators, has the named packages, and sets the version."""
    if project.settings.generators or named_folders.names_in(project.root, project.all_inputs):
        return target_choice.target_installing_if_needed(project, python, context, cache).python
    found = target_choice.existing_target(project, python, context.environ, cache)
    return (found or _this_python("", context.environ)).python


def _with_headers_for(
    platform: Platform, python: Python, project: Project, context: Context
) -> Python:
    if not any(library.python_module for library in project.settings.libraries.values()):
        return python
    version = "{}.{}".format(*release_of(python.version))
    layout, prefix = platform.python_layout(version), downloads.python(platform, version, context)
    include = str(prefix / layout.include)
    return python._replace(include=include, module_suffix=layout.module_suffix, abi_flags="")


def _torch(project: Project, platform: Platform, python: Python, context: Context) -> Torch:
    """Downloads that platform's torch headers, and the one library to link."""
    # A label such as +cpu is for one platform's index, and changes nothing in the stable ABI.
    requirement = re.sub(r"\+[\w.]+", "", requirements.torch(project))
    wanted = ["torch/version.py", "torch/include/*", f"torch/lib/{platform.torch_library}"]
    wanted.append("torchgen/*/native_functions.yaml")  # ATen's spelling is generated from it
    folder = downloads.wheel_files(requirement, platform, python.version, wanted, context) / "torch"
    (found,) = re.findall(r"(?m)^__version__\b.*?'(.+?)'", (folder / "version.py").read_text())
    return Torch(found, {}, str(folder), str(folder), cxx11_abi=True, cxx_standard=20)
