"""Gathers everything that a plan needs to know of the machine."""

from collections.abc import Mapping
from typing import NamedTuple

from opforge.base import process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.cxx.command import CACHE_PROGRAMS
from opforge.inputs.probe_cache import ProbeCache
from opforge.project.flags import Choices, Switch
from opforge.project.model import Project
from opforge.toolchain import accelerators, compiler, packages, resources
from opforge.toolchain.accelerators.interface import Accelerator, GpuLibraries, Toolkit
from opforge.toolchain.compiler import Compiler
from opforge.toolchain.resources import Resources
from opforge.toolchain.target import Target

# Whatever changes the output of a compiler or of CMake without showing in a command line of ours.
_BUILD_VARIABLES = (
    *("CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"),
    *("COMPILER_PATH", "GCC_EXEC_PREFIX"),
    *("CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE", "PKG_CONFIG_PATH"),
)


class Compilers(NamedTuple):
    cxx: Compiler
    cc: Compiler | None
    """Only for a project with C sources."""
    problem: ConfigError | None = None
    """Why there are none. It counts only once a library turns out to be wanted."""


class Toolchain(NamedTuple):
    target: Target
    cxx: Compiler
    cc: Compiler | None
    toolkit: Toolkit | None
    """That of the accelerator whose flag is on."""
    local_gpus: list[str]
    """The architectures of the host's GPUs of that kind."""
    cache_program: str | None
    automatic: dict[str, Switch]
    """What the machine decides for the flags that the user left unset."""
    resources: Resources
    variables: dict[str, str]
    """The environment variables that shape the build."""
    packages: Mapping[str, str]
    """The folders of the target's packages that the settings name."""
    gpu_libraries: GpuLibraries
    compiler_problem: ConfigError | None = None


class _Search(NamedTuple):
    found: str | None
    reason: str

    @property
    def switch(self) -> Switch:
        return Switch(self.found is not None, self.reason)


def build_variables(environ: Environ) -> dict[str, str]:
    names = [*_BUILD_VARIABLES, *(n for item in accelerators.ALL for n in item.build_variables)]
    return {name: environ[name] for name in names if environ.get(name)}


def find_compilers(project: Project, environ: Environ, cache: ProbeCache) -> Compilers:
    has_c = any(path.endswith(".c") for paths in project.matches.values() for path in paths)
    try:
        cxx = compiler.find("CXX", environ, cache)
        return Compilers(cxx, compiler.find("CC", environ, cache) if has_c else None)
    except ConfigError as problem:
        if not project.settings.libraries_optional:
            raise
        return Compilers(compiler.ABSENT, None, problem)


def survey(
    project: Project,
    choices: Choices,
    target: Target,
    compilers: Compilers,
    environ: Environ,
    cache: ProbeCache,
    *,
    needs_its_toolkit: bool = True,
) -> Toolchain:
    """Unless it `needs_its_toolkit`, one that does not work and was not asked for is left out."""
    _refuse_several_accelerators(choices)
    toolkit, automatic = None, {}
    for accelerator in accelerators.ALL:
        requested = choices.requested(accelerator.flag)
        if any(choices.requested(other.flag) for other in accelerators.ALL):
            requested = bool(requested)  # asking for one turns the others off
        search = _find_gpu_compiler(accelerator, requested, project, target, environ)
        automatic[accelerator.flag] = search.switch
        try:
            if search.found and compilers.problem:
                raise compilers.problem
            if search.found:
                toolkit = accelerator.inspect(search.found, compilers.cxx, environ, cache)
        except ConfigError as problem:
            if requested or needs_its_toolkit:
                raise
            automatic[accelerator.flag] = Switch(False, problem.message)
    compiler_cache = _find_compiler_cache(choices.requested("USE_CCACHE"), environ)
    return Toolchain(
        target=target,
        cxx=compilers.cxx,
        cc=compilers.cc,
        toolkit=toolkit,
        local_gpus=toolkit.accelerator.find_local_gpus(environ, cache) if toolkit else [],
        cache_program=compiler_cache.found,
        automatic=automatic | {"USE_CCACHE": compiler_cache.switch},
        resources=resources.measure(),
        variables=build_variables(environ),
        packages=packages.find(project, target, environ, cache),
        gpu_libraries=toolkit.accelerator.find_libraries(toolkit, target)
        if toolkit
        else GpuLibraries({}, {}),
        compiler_problem=compilers.problem,
    )


def _refuse_several_accelerators(choices: Choices) -> None:
    requested = [item.flag for item in accelerators.ALL if choices.requested(item.flag)]
    if len(requested) > 1:
        raise ConfigError(
            f"{' and '.join(requested)} are both on",
            *(f"{flag}=1 ({choices.switches[flag].origin})" for flag in requested),
            fix="set one of them to 0, since a build is for one kind of GPU",
        )


def _find_gpu_compiler(
    accelerator: Accelerator,
    requested: bool | None,
    project: Project,
    target: Target,
    environ: Environ,
) -> _Search:
    if requested is False:
        return _Search(None, "turned off")
    if requested is None:
        if not any(accelerator.is_used_by(project, b, b.all_inputs) for b in project.binaries):
            return _Search(None, f"the project has no {accelerator.title} sources")
        if not target.torch.is_installed:
            return _Search(None, "undecided until torch is installed")
        if not accelerator.version_in(target.torch):
            return _Search(
                None, f"the target's torch is a {accelerators.kind_of(target.torch)} build"
            )
    name = accelerator.compiler_name
    if path := accelerator.locate_compiler(target, environ):
        return _Search(path, f"{name} was found and torch is a {accelerator.title} build")
    if requested:
        raise accelerator.compiler_not_found(environ)
    return _Search(None, f"no {name} was found")


def _find_compiler_cache(requested: bool | None, environ: Environ) -> _Search:
    if requested is False:
        return _Search(None, "turned off")
    # sccache stores a wrong object if a file is saved during its compile, so it must be asked for.
    if program := process.first_on_path(CACHE_PROGRAMS if requested else ["ccache"], environ):
        return _Search(program, f"found {program}")
    if requested:
        raise ConfigError(
            "USE_CCACHE=1, but neither ccache nor sccache is on PATH",
            fix="install one of them, or leave USE_CCACHE unset",
        )
    return _Search(None, "no ccache on PATH")
