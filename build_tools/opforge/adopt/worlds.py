"""The machines that `migrate` pretends to be, and what a setup.py said in each."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

from opforge.base import defaults
from opforge.setup_py.description import NotedExtension

WorldKind = Literal["cpu", "cuda", "rocm"]

PRETENDED = defaults.table("pretended")
USUAL_GPU: str = PRETENDED["usual-gpu"]

_ANOTHER_COMPUTER = "another torch and core count"


class World(NamedTuple):
    kind: WorldKind
    version: str = ""
    """That of the toolkit."""
    gpu: str = ""
    """If set, TORCH_CUDA_ARCH_LIST names it too."""
    variables: tuple[tuple[str, str], ...] = ()
    switch: str = ""
    """The value of the variables that ask for CUDA, such as FORCE_CUDA."""
    is_another_computer: bool = False

    @property
    def torch_label(self) -> str:
        of_cuda = f"cu{self.version.replace('.', '')}"
        return {"cpu": "cpu", "cuda": of_cuda, "rocm": f"rocm{self.version}"}[self.kind]

    @property
    def title(self) -> str:
        machine = {"cpu": "no CUDA", "cuda": f"CUDA {self.version}", "rocm": "ROCm"}[self.kind]
        details = [f"{name}={value}" for name, value in self.variables]
        details = ["all those variables"] if details[1:] else details
        details += [_ANOTHER_COMPUTER] * self.is_another_computer
        machine = f"GPU {self.gpu}" if self.gpu else machine
        return f"{machine} with {' '.join(details)}" if details else machine


def machines_among(worlds: list[World]) -> list[str]:
    plain = [world for world in worlds if not (world.gpu or world.variables)]
    titles = [world.title for world in plain if not world.is_another_computer]
    gpus = [world.gpu for world in worlds if world.gpu]
    return [*titles, *([f"GPUs {gpus[0]} to {gpus[-1]}"] if gpus else []), _ANOTHER_COMPUTER]


class Extension(TypedDict):
    """One of setuptools' extensions, with what `build_ext` adds to it."""

    name: str
    file: str
    sources: list[str]
    include_dirs: list[str]
    define_macros: list[tuple[str, str | None]]
    undef_macros: list[str]
    library_dirs: list[str]
    libraries: list[str]
    runtime_library_dirs: list[str]
    extra_objects: list[str]
    extra_link_args: list[str]
    cxx: list[str]
    nvcc: list[str]
    uses_ninja: bool


@dataclass(frozen=True)
class SetupRun:
    """What `describe_setup.py` found, with the project's real paths."""

    metadata: dict[str, Any]
    extensions: list[Extension]
    files: dict[str, str]
    setup_requires: list[str]
    scm_options: dict[str, Any] | None
    """`use_scm_version`, if [tool.setuptools_scm] can say the same."""
    states_version: bool
    """setup.py computes it in some other way."""
    installed: list[str]
    architectures: str | None
    """What it sets TORCH_CUDA_ARCH_LIST to."""
    limited_api: str | None
    own_libraries: list[str]
    """The static ones that it has setuptools build."""
    usual_flags: list[str]
    """Those that Python gives to every compile and link."""
    notes: list[str]
    written: dict[str, bytes]
    """The files that it made or changed."""
    variables: list[str] = field(compare=False)
    switches: list[str] = field(compare=False)
    """The variables like FORCE_CUDA that it read."""
    programs: list[str] = field(compare=False)

    @property
    def by_name(self) -> dict[str, Extension]:
        return {extension["name"]: extension for extension in self.extensions}


@dataclass(frozen=True)
class SetupFailure:
    output: list[str]
    variables: list[str] = field(default_factory=list)
    switches: list[str] = field(default_factory=list)


class OwnBuild(NamedTuple):
    """What `setup.py build` did, with its compiles and links only noted."""

    extensions: list[NotedExtension]
    files: dict[str, bool]
    """The members of its wheel but the libraries, and whether each is a copy of a source."""
    variables: list[str]
    generated_headers: list[str]
    """In its build folder."""


class Toggle(NamedTuple):
    """An on/off variable, set to the opposite of its default."""

    name: str
    value: str
    turns_on: bool
    runs: dict[WorldKind, SetupRun]

    def condition(self, *, is_set: bool) -> str:
        """As `when` spells it."""
        if is_set == self.turns_on:
            return self.name
        return f"NO_{self.name[4:]}" if self.name.startswith("USE_") else f"!{self.name}"


@dataclass(frozen=True)
class Observation:
    results: dict[World, SetupRun | SetupFailure]
    """The first of each kind is the one that the others vary."""
    toggles: list[Toggle]
    notes: list[str]
    requirements: list[str]
    """What setup.py needed in order to run."""

    def of_kind(self, kind: WorldKind) -> dict[World, SetupRun]:
        results = self.results.items()
        return {w: run for w, run in results if w.kind == kind and isinstance(run, SetupRun)}

    def machines(self, kind: WorldKind) -> dict[World, SetupRun]:
        """Those in which no variable is set."""
        return {world: run for world, run in self.of_kind(kind).items() if not world.variables}

    def usual(self, kind: WorldKind) -> SetupRun | None:
        return next(iter(self.machines(kind).values()), None)

    @property
    def runs(self) -> list[SetupRun]:
        """The usual ones, without CUDA and with it."""
        return [run for run in (self.usual("cpu"), self.usual("cuda")) if run]

    @property
    def written(self) -> dict[str, bytes]:
        """A file that several runs write is as the one without CUDA leaves it."""
        runs = [*self.runs, *self.of_kind("cpu").values(), *self.of_kind("cuda").values()]
        return {name: data for run in reversed(runs) for name, data in run.written.items()}
