"""The build plan: a pure function of the project, the flags and the machine."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, TypeVar

from opforge import __version__
from opforge.base import files
from opforge.base.errors import ConfigError
from opforge.project import Project, flags, model
from opforge.project.flags import Choices, Option, Switch
from opforge.project.validation import release_of
from opforge.toolchain.accelerators.cuda import architectures as cuda_archs
from opforge.toolchain.resources import Resources
from opforge.toolchain.survey import Machine

Purpose = Literal["rebuild", "wheel"]
SettingsT = TypeVar("SettingsT", bound=model.Binary, covariant=True)

_GIB = 1 << 30
_FLAGS_THAT_CHANGE_NO_OBJECT = ("NO_TEST", "USE_CCACHE")


@dataclass(frozen=True)
class Binary(Generic[SettingsT]):
    """A library or test program that is to be built."""

    name: str
    settings: SettingsT
    sources: tuple[str, ...]
    isa_sources: tuple[str, ...]
    uses_cuda: bool
    cuda_only: bool
    """It exists only under USE_CUDA, and loads only under a CUDA build of torch."""


@dataclass(frozen=True)
class BuildPlan:
    project: Project
    machine: Machine
    purpose: Purpose
    flags: dict[str, Switch]
    jobs: Option
    cuda_archs: tuple[str, ...]
    cuda_archs_origin: str
    libraries: tuple[Binary[model.Library], ...]
    tests: tuple[Binary[model.TestProgram], ...]

    @property
    def builds_tests(self) -> bool:
        return self.purpose == "rebuild" and not self.flags["NO_TEST"].on

    @property
    def variant(self) -> str:
        nvcc = self.machine.nvcc
        has_cuda = any(library.uses_cuda for library in self.libraries)
        return f"cu{nvcc.version.replace('.', '')}" if nvcc and has_cuda else "cpu"

    @property
    def build_dir(self) -> Path:
        """One folder per set of objects, so that switching back compiles nothing."""
        machine, python = self.machine, self.machine.target.python
        uses_python = any(library.settings.python_module for library in self.libraries)
        key = files.fingerprint(
            __version__,
            self.project.root,
            {n: s.on for n, s in self.flags.items() if n not in _FLAGS_THAT_CHANGE_NO_OBJECT},
            (machine.cxx, machine.cc, machine.nvcc, machine.variables, self.cuda_archs),
            machine.target.torch,
            (python.version, python.include) if uses_python else None,
        )
        return self.project.build_root.resolve() / f"{self.variant}-{key[:10]}"

    def uses_openmp(self, binary: Binary[model.Binary]) -> bool:
        settings = binary.settings
        written = (*settings.cxx_flags, *(settings.cuda_flags if binary.uses_cuda else ()))
        written += (self.machine.variables.get("CXXFLAGS", ""),)
        return any("-fopenmp" in re.split(r"[\s,=]", word) for word in written)

    def library_file(self, library: Binary[model.Library]) -> str:
        """The library's path in a wheel."""
        module_suffix = self.machine.target.python.module_suffix
        suffix = {False: ".so", "untagged": ".so", "abi3": ".abi3.so", True: module_suffix}
        return library.name.replace(".", "/") + suffix[library.settings.python_module]


def make_plan(project: Project, choices: Choices, machine: Machine, purpose: Purpose) -> BuildPlan:
    if machine.target.torch.is_installed:
        _check_torch(project, machine)
    switches = flags.resolve(choices, machine.automatic)
    archs, archs_origin = _cuda_archs(choices, machine, purpose)
    libraries = _select(project, project.settings.libraries, switches)
    built = {library.name for library in libraries}
    if not built:
        cuda = switches["USE_CUDA"]
        raise ConfigError(
            f"the flags turn off every library of {project.name}",
            f"USE_CUDA={int(cuda.on)} ({cuda.origin})",
            fix="set the flag that a library's `when` names; CUDA sources need USE_CUDA=1",
        )
    tests = _select(project, project.settings.tests, switches)
    if purpose == "wheel":
        _refuse_native_code(machine, libraries)
    return BuildPlan(
        project=project,
        machine=machine,
        purpose=purpose,
        flags=switches,
        jobs=choices.options.get("MAX_JOBS")
        or default_jobs(
            machine.resources, aten=project.settings.abi == "aten", cuda=machine.nvcc is not None
        ),
        cuda_archs=archs,
        cuda_archs_origin=archs_origin,
        libraries=libraries,
        tests=tuple(test for test in tests if built.issuperset(test.settings.libraries)),
    )


def _select(
    project: Project, table: dict[str, SettingsT], switches: dict[str, Switch]
) -> tuple[Binary[SettingsT], ...]:
    with_cuda = switches["USE_CUDA"].on
    selected = []
    for name, settings in table.items():
        added = [part for flag, part in settings.add_when.items() if flags.is_on(flag, switches)]
        own = (*project.matches[settings.sources], *project.matches[settings.isa_sources])
        parts: list[model.Inputs] = [settings, *added]
        isa_sources = _matched(project, [part.isa_sources for part in parts])
        listed = sorted({*_matched(project, [part.sources for part in parts])} - {*isa_sources})
        sources = tuple(path for path in listed if with_cuda or not path.endswith(".cu"))
        cuda_only = settings.when == "USE_CUDA" or {path.endswith(".cu") for path in own} == {True}
        wanted = flags.is_on(settings.when, switches) if settings.when else True
        if wanted and (with_cuda or not cuda_only):
            uses_cuda = cuda_only or any(path.endswith(".cu") for path in sources)
            uses_cuda |= with_cuda and "USE_CUDA" in settings.add_when
            complete = model.joined(settings, *parts)
            selected.append(Binary(name, complete, sources, isa_sources, uses_cuda, cuda_only))
    return tuple(selected)


def _matched(project: Project, lists: list[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(sorted({path for patterns in lists for path in project.matches[patterns]}))


def _check_torch(project: Project, machine: Machine) -> None:
    python, torch, nvcc = machine.target.python, machine.target.torch, machine.nvcc
    if project.min_torch and release_of(torch.version) < release_of(project.min_torch):
        raise ConfigError(
            f"{project.name} needs torch {project.min_torch} or newer to build",
            f"found: torch {torch.version} for {python.executable}",
            fix="upgrade torch there, or choose another target with --python",
        )
    if nvcc is None or project.settings.abi == "stable":
        return
    if torch.cuda is None or release_of(torch.cuda)[0] != release_of(nvcc.version)[0]:
        raise ConfigError(
            'with abi = "aten", nvcc and torch must have the same major CUDA version',
            f"nvcc:  CUDA {nvcc.version} ({nvcc.path})",
            f"torch: {f'CUDA {torch.cuda}' if torch.cuda else 'a CPU build'} ({torch.version})",
            fix="install a matching torch, set CUDA_HOME to a matching toolkit, or set USE_CUDA=0",
        )


def _cuda_archs(
    choices: Choices, machine: Machine, purpose: Purpose
) -> tuple[tuple[str, ...], str]:
    nvcc = machine.nvcc
    if nvcc is None:
        return (), "USE_CUDA is off"
    listed = choices.options.get("TORCH_CUDA_ARCH_LIST")
    if listed and listed.value.lower() != "native":
        return cuda_archs.parse(listed.value, nvcc.archs, nvcc.version), listed.origin
    if purpose == "wheel" and listed:
        raise ConfigError(
            f"TORCH_CUDA_ARCH_LIST=native ({listed.origin}) would tie a wheel to this machine",
            fix="name the architectures; `opforge info` shows the local ones",
        )
    if purpose == "wheel":
        return cuda_archs.broad(nvcc.archs), "default for wheels"
    origin = "the local GPU" if machine.gpu_archs else "no GPU was found"
    return cuda_archs.local(machine.gpu_archs, nvcc.archs), origin


def default_jobs(resources: Resources, *, aten: bool, cuda: bool) -> Option:
    # A compile takes about twice the memory with ATen's headers, and again with nvcc.
    per_job = _GIB * (2 if aten else 1) * (2 if cuda else 1)
    cores, free = resources.cores, resources.free_bytes
    if free // per_job < cores:
        return Option(str(max(1, free // per_job)), f"{free / _GIB:.1f} GiB of memory is free")
    return Option(str(cores), "one per core")


def _refuse_native_code(machine: Machine, libraries: tuple[Binary[model.Library], ...]) -> None:
    places = {f"${name}": value for name, value in machine.variables.items()}
    places["$CXX"] = " ".join(machine.cxx.command)
    places["$CC"] = " ".join(machine.cc.command if machine.cc else ())
    for library in libraries:
        written = (*library.settings.cxx_flags, *library.settings.cuda_flags)
        places[f"the flags of '{library.name}'"] = " ".join(written)
    for place, text in places.items():
        for flag in ("-march=native", "-mcpu=native"):
            if flag in text:
                raise ConfigError(
                    f"{flag} is in {place}; such a wheel would crash on other processors",
                    fix="remove it, and list the files that need wide vectors under isa-sources",
                )
