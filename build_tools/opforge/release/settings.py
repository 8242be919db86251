"""`[tool.opforge.release]`, resolved into the wheels to build and the places to test them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from opforge.base import log, tables
from opforge.base.errors import ConfigError, suggest
from opforge.project import Project, flags
from opforge.release import PYPI_SIZE_LIMIT_MB
from opforge.toolchain import environments

NEWEST = "newest"
RECORDS_FOLDER = "releases"
UNLABELLED_FOLDER = "unlabelled"

_TABLE = "tool.opforge.release"
_PYTHONS = ("3.11", "3.12", "3.13")
_FORMS = {
    "python": (r"3\.\d+", '"3.12"'),
    "torch": (r"\d+\.\d+(\.\d+(\+[a-z0-9.]+)?)?", '"2.13", "2.13.0" or "2.13.0+cpu"'),
    "cuda": (r"\d+\.\d", '"12.8"'),
    "variants": (r"[a-z][a-z0-9]*", "lower-case letters and digits, such as cu128"),
    "emulate": (r"\w[\w.-]*", 'a processor that qemu knows, such as "Haswell"'),
}


@dataclass(frozen=True)
class Variant:
    cuda: str | None = None
    cuda_packages: tuple[str, ...] = ()
    flags: dict[str, bool | int | str] = field(default_factory=dict)
    torch: tuple[str, ...] = ()


@dataclass(frozen=True)
class Environment:
    python: str
    torch: str
    emulate: tuple[str, ...] = ()


Matrix = tuple[Environment, ...]


@dataclass(frozen=True)
class Settings:
    variants: dict[str, Variant] = field(default_factory=dict)
    matrix: Matrix = ()
    python: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    cibuildwheel: str | None = None
    max_size_mb: int = PYPI_SIZE_LIMIT_MB


@dataclass(frozen=True)
class Job:
    """One wheel."""

    label: str
    python: str
    torch: str
    """The requirement to build against."""
    cuda: str | None
    cuda_packages: tuple[str, ...]
    flags: dict[str, str]
    matrix: Matrix

    @property
    def title(self) -> str:
        return f"{self.label}-py{self.python}"


def read(project: Project) -> Settings:
    settings = tables.read_table(Settings, project.settings.release, project.file, _TABLE)
    variants, matrix = settings.variants.values(), settings.matrix
    axis = [*settings.torch, *(version for variant in variants for version in variant.torch)]
    written = {
        "python": [*settings.python, *(entry.python for entry in matrix)],
        "torch": [*axis, *(entry.torch for entry in matrix if entry.torch != NEWEST)],
        "cuda": [variant.cuda for variant in variants if variant.cuda is not None],
        "variants": list(settings.variants),
        "emulate": [processor for entry in matrix for processor in entry.emulate],
    }
    for key, values in written.items():
        pattern, example = _FORMS[key]
        for value in values:
            if not re.fullmatch(pattern, value):
                raise _wrong(project, f"{key} cannot have {value!r}", f"write {example}")
    for name in settings.variants.keys() & {RECORDS_FOLDER, UNLABELLED_FOLDER}:
        raise _wrong(project, f"the output folder '{name}' has another use", "rename the variant")
    if project.settings.abi == "stable" and axis:
        raise _wrong(project, "one stable wheel serves every torch", "remove the key 'torch'")
    if project.settings.abi == "aten" and matrix:
        reason = "an ATen wheel is tested under the torch that it was built for"
        raise _wrong(project, reason, "remove 'matrix', and list versions in 'torch' and 'python'")
    return settings


def jobs(project: Project, settings: Settings, chosen: Sequence[str]) -> list[Job]:
    """The wheels to build. `chosen` holds variants or labels; empty means all."""
    overrides = _flags_in_environment(project)
    planned: list[tuple[str, Job]] = []
    for name, variant in (settings.variants or _default_variants(project)).items():
        switches = _variant_flags(project, name, variant, overrides)
        for label, torch, matrix in _torch_axis(project, settings, name, variant):
            for python in build_pythons(project, settings):
                tests = _matrix_for(project, python, matrix)
                job = Job(
                    label, python, torch, variant.cuda, variant.cuda_packages, switches, tests
                )
                planned.append((name, job))
    known = {spelling for name, job in planned for spelling in (name, job.label)}
    for name in set(chosen) - known:
        raise ConfigError(f"{project.name} has no variant '{name}'", fix=suggest(name, known))
    return [job for name, job in planned if not chosen or name in chosen or job.label in chosen]


def build_pythons(project: Project, settings: Settings) -> list[str]:
    """The oldest Python builds for all, unless a module ties the wheel to its Python."""
    pythons = _pythons(project, settings)
    return pythons if _is_tied_to_python(project) else pythons[:1]


def torch_requirement(version: str) -> str:
    return f"torch=={version}.*" if version.count(".") == 1 else f"torch=={version}"


def _torch_axis(
    project: Project, settings: Settings, name: str, variant: Variant
) -> list[tuple[str, str, Matrix]]:
    """A label, the torch to build against and a smoke matrix: once, or for each ATen version."""
    default, pythons = environments.torch_requirement(project), _pythons(project, settings)
    if project.settings.abi == "stable":
        ends = (Environment(pythons[0], str(project.min_torch)), Environment(pythons[-1], NEWEST))
        return [(name, default, settings.matrix or ends)]
    versions = variant.torch or settings.torch or re.findall(r"== *(\d+\.\d+(?:\.\d+)?)", default)
    minors = {f"{Version(v).major}{Version(v).minor}": v for v in versions}
    if not minors or len(minors) < len(versions):
        reason = "an ATen wheel is built once for each minor release of torch"
        raise _wrong(project, reason, 'list each once, as in torch = ["2.12", "2.13"]')
    return [
        (f"torch{minor}.{name}", torch_requirement(v), tuple(Environment(p, v) for p in pythons))
        for minor, v in minors.items()
    ]


def _matrix_for(project: Project, python: str, matrix: Matrix) -> Matrix:
    if not _is_tied_to_python(project):
        return matrix
    its_own = tuple(environment for environment in matrix if environment.python == python)
    return its_own or (Environment(python, NEWEST),)


def _is_tied_to_python(project: Project) -> bool:
    return any(library.is_tied_to_python for library in project.settings.libraries.values())


def _pythons(project: Project, settings: Settings) -> list[str]:
    if settings.python:
        return sorted(set(settings.python), key=Version)
    written = project.document["project"].get("requires-python", "")
    try:
        required = SpecifierSet(str(written))
    except InvalidSpecifier:
        raise ConfigError(
            f"{project.file}: requires-python cannot be {written!r}", fix='write ">=3.11"'
        ) from None
    if supported := [python for python in _PYTHONS if f"{python}.99" in required]:
        return supported
    reason = f"requires-python admits none of {', '.join(_PYTHONS)}"
    raise _wrong(project, reason, "list the versions to build for under 'python'")


def _default_variants(project: Project) -> dict[str, Variant]:
    variants = {}
    for library in project.settings.libraries.values():
        sources = project.matches[library.sources] + project.matches[library.isa_sources]
        on_gpu = {library.when == "USE_CUDA" or path.endswith(".cu") for path in sources}
        on_gpu |= {True} if "USE_CUDA" in library.add_when else set()
        if False in on_gpu:
            variants["cpu"] = Variant()
        if True in on_gpu and project.settings.abi == "stable":
            variants["cu128"] = Variant("12.8")
        if True in on_gpu:  # ATen needs torch's own CUDA major, which on PyPI is 13
            variants["cu130"] = Variant("13.0")
    return dict(sorted(variants.items())) or {"cpu": Variant()}


def _variant_flags(
    project: Project, name: str, variant: Variant, overrides: dict[str, str]
) -> dict[str, str]:
    origin = f"{_TABLE}.variants.{name}"
    written = {flag: str(value) for flag, value in variant.flags.items()}
    own = _set_by(flags.read(project, written, origin, {}), origin)
    if "USE_CUDA" in own:
        raise _wrong(project, f"variant '{name}' sets USE_CUDA", 'set or leave out cuda = "12.8"')
    return own | overrides | {"USE_CUDA": str(int(variant.cuda is not None))}


def _flags_in_environment(project: Project) -> dict[str, str]:
    """A container sees nothing of the user's environment, so these are handed to it."""
    found = _set_by(flags.read(project, {}, "command line", os.environ), "environment")
    if found.pop("USE_CUDA", None):
        log.warn("USE_CUDA has no effect on a release; choose variants with --variant")
    return found


def _set_by(choices: flags.Choices, origin: str) -> dict[str, str]:
    switches = {name: str(int(s.on)) for name, s in choices.switches.items() if s.origin == origin}
    return switches | {name: o.value for name, o in choices.options.items() if o.origin == origin}


def _wrong(project: Project, reason: str, fix: str) -> ConfigError:
    return ConfigError(f"{project.file}: {_TABLE}: {reason}", fix=fix)
