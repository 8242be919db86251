"""Everything that a plan needs to know of the machine, gathered in one place."""

import os
from typing import NamedTuple

from opforge.base.errors import ConfigError
from opforge.base.probe_cache import ProbeCache
from opforge.project import Project
from opforge.project.flags import Choices, Switch
from opforge.toolchain import compiler, resources
from opforge.toolchain.accelerators.cuda import nvcc
from opforge.toolchain.target import Target

# Whatever changes the output of a compiler or of CMake without showing in a command line of ours.
BUILD_VARIABLES = (
    *("CFLAGS", "CPPFLAGS", "CXXFLAGS", "CUDAFLAGS", "LDFLAGS"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"),
    *("COMPILER_PATH", "GCC_EXEC_PREFIX", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"),
    *("CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE", "PKG_CONFIG_PATH"),
)


class Machine(NamedTuple):
    target: Target
    cxx: compiler.Compiler
    cc: compiler.Compiler | None
    nvcc: nvcc.Nvcc | None
    gpu_archs: list[str]
    cache_program: str | None
    automatic: dict[str, Switch]
    resources: resources.Resources
    variables: dict[str, str]


Compilers = tuple[compiler.Compiler, compiler.Compiler | None]


def find_compilers(project: Project, cache: ProbeCache) -> Compilers:
    cxx = compiler.find("CXX", os.environ, cache)
    return cxx, compiler.find("CC", os.environ, cache) if _has_sources(project, ".c") else None


def survey(
    project: Project, choices: Choices, target: Target, compilers: Compilers, cache: ProbeCache
) -> Machine:
    environ = os.environ
    cxx, cc = compilers
    conditions = {flag for binary in project.binaries for flag in (binary.when, *binary.add_when)}
    has_cuda = _has_sources(project, ".cu") or "USE_CUDA" in conditions
    nvcc_path, cuda_reason = _choose_nvcc(choices.wish("USE_CUDA"), has_cuda, target)
    cache_program = _choose_cache_program(choices.wish("USE_CCACHE"))
    cache_reason = f"found {cache_program}" if cache_program else "no ccache or sccache on PATH"
    return Machine(
        target=target,
        cxx=cxx,
        cc=cc,
        nvcc=nvcc.inspect(nvcc_path, cxx, environ, cache) if nvcc_path else None,
        gpu_archs=nvcc.local_gpu_archs(cache) if nvcc_path else [],
        cache_program=cache_program,
        automatic={
            "USE_CUDA": Switch(nvcc_path is not None, cuda_reason),
            "USE_CCACHE": Switch(cache_program is not None, cache_reason),
        },
        resources=resources.measure(),
        variables={name: environ[name] for name in BUILD_VARIABLES if environ.get(name)},
    )


def _has_sources(project: Project, suffix: str) -> bool:
    return any(path.endswith(suffix) for paths in project.matches.values() for path in paths)


def _choose_nvcc(wish: bool | None, has_cuda: bool, target: Target) -> tuple[str | None, str]:
    if wish is False:
        return None, "turned off"
    if wish is None and not has_cuda:
        return None, "the project has no CUDA sources"
    if wish is None and not target.torch.is_installed:
        return None, "undecided until torch is installed"
    if wish is None and not target.torch.cuda:
        return None, "the target's torch is a CPU build"
    path = nvcc.locate(target, os.environ)
    if wish and path is None:
        raise nvcc.not_found(os.environ)
    return path, "nvcc was found and torch is a CUDA build" if path else "no nvcc was found"


def _choose_cache_program(wish: bool | None) -> str | None:
    program = None if wish is False else compiler.find_cache_program()
    if wish and program is None:
        raise ConfigError(
            "USE_CCACHE=1, but neither ccache nor sccache is on PATH",
            fix="install one of them, or leave USE_CCACHE unset",
        )
    return program
