"""Works out from the release settings which wheels to build, and where to test each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from opforge.base import defaults
from opforge.base.context import Context
from opforge.base.errors import ConfigError, suggest
from opforge.plan import checks
from opforge.plan.abi import abi_of
from opforge.plan.planning import CPU_VARIANT
from opforge.project import requirements
from opforge.project.model import Project
from opforge.release import variants
from opforge.release.settings import NEWEST, Matrix, MatrixEntry, ReleaseSettings, mistake
from opforge.release.variants import VariantPlan
from opforge.toolchain import accelerators, platforms
from opforge.toolchain.platforms.interface import Platform


@dataclass(frozen=True)
class Job(VariantPlan):
    """One wheel: a variant, for one torch, Python and platform."""

    label: str
    """The variant, after the version of torch if the wheel is tied to one."""
    platform: Platform
    """Where it runs. For a wheel without compiled code, that is the host."""
    python: str
    torch: str
    """The requirement to build against."""
    matrix: Matrix
    is_tied_to_torch: bool = False
    is_for_pypi: bool = False
    """Its wheel is also copied without a label, as the one that serves most users."""
    cross: str | None = None
    """The `--platform` that builds it, unless it is a wheel for the host."""

    @property
    def title(self) -> str:
        return "-".join(filter(None, [self.label, self.cross, f"py{self.python}"]))

    @property
    def is_emulated(self) -> bool:
        return self.cross not in (None, platforms.ANY)

    @property
    def torch_label(self) -> str:
        """The label of the torch to compile against. Stable code needs only its headers."""
        if self.toolkit and self.is_tied_to_torch:
            return self.toolkit.accelerator.variant(self.toolkit.version)
        return CPU_VARIANT


class _TorchBuild(NamedTuple):
    label: str
    requirement: str
    matrix: Matrix


def plan_jobs(
    project: Project, settings: ReleaseSettings, chosen: Sequence[str], context: Context
) -> list[Job]:
    """Lists the wheels to build. `chosen` holds variants or labels; empty means all."""
    jobs = [
        Job(
            **vars(variant),
            label=build.label,
            platform=platforms.host(),
            python=python,
            torch=build.requirement,
            matrix=_matrix_for(project, python, build.matrix),
            is_tied_to_torch=abi_of(project).uses_aten,
        )
        for variant in variants.plan(project, settings, context)
        for build in _torch_builds(project, settings, variant)
        for python in build_pythons(project, settings)[: None if variant.has_libraries else 1]
    ]
    known = {spelling for job in jobs for spelling in (job.variant, job.label)}
    for name in set(chosen) - known:
        raise ConfigError(f"{project.name} has no variant '{name}'", fix=suggest(name, known))
    names = [*dict.fromkeys(settings.platforms)] or [platforms.host().name]
    jobs = [job for name in names for job in _for_platform(project, jobs, name, names)]
    if not abi_of(project).uses_aten:
        jobs = _mark_for_pypi(jobs)
    jobs = [job for job in jobs if not chosen or job.variant in chosen or job.label in chosen]
    if not jobs:
        raise ConfigError(
            f"{' and '.join(chosen)} is not released here for {' or '.join(names)}",
            fix=f"choose a variant without GPU code, or add --platform {platforms.host().name}",
        )
    return jobs


def build_pythons(project: Project, settings: ReleaseSettings) -> list[str]:
    """The oldest Python builds for all, unless a module ties the wheel to its Python."""
    pythons = _pythons(project, settings)
    return pythons if _is_tied_to_python(project) else pythons[:1]


def torch_requirement(version: str) -> str:
    return f"torch=={version}.*" if version.count(".") == 1 else f"torch=={version}"


def _for_platform(project: Project, jobs: list[Job], name: str, listed: list[str]) -> list[Job]:
    """The jobs for one of the listed platforms, from those for the host."""
    platform, is_host = platforms.named(name), name == platforms.host().name
    if not is_host:
        checks.refuse_for_other_platform(project, name)
        jobs = [job for job in jobs if job.toolkit is None]
    if not jobs:
        reason = f"every variant has GPU code, which this machine does not release for '{name}'"
        raise mistake(project, reason, f"leave it out, or add `variants.{CPU_VARIANT} = {{}}`")
    # A variant without libraries has one wheel, which serves every platform.
    is_first = name == (platforms.ANY if platforms.ANY in listed else listed[0])
    jobs = [job for job in jobs if job.has_libraries or is_first]
    if is_host:
        return jobs
    if platform is None:
        oldest = [job for job in jobs if job.python == jobs[0].python]
        return [replace(job, cross=name, has_libraries=False) for job in oldest]
    return [_emulated(project, job, platform) if job.has_libraries else job for job in jobs]


def _emulated(project: Project, job: Job, platform: Platform) -> Job:
    """The job for another platform. Emulation is slow, so it gets one test, with min-torch."""
    matrix = (MatrixEntry(job.python, str(project.min_torch)),)
    return replace(job, cross=platform.name, platform=platform, matrix=matrix)


def _mark_for_pypi(jobs: list[Job]) -> list[Job]:
    """For each platform, the variant with the oldest toolkit, which newer drivers run too.

    The torch on PyPI is a build for the first accelerator, so the others come last.
    """

    def rank(job: Job) -> tuple[int, Version]:
        if job.toolkit is None:
            return 1, Version("0")
        is_usual = job.toolkit.accelerator is accelerators.USUAL
        return 0 if is_usual else 2, Version(job.toolkit.version)

    best: dict[str | None, str] = {}
    for job in sorted(jobs, key=rank):
        best.setdefault(job.cross, job.variant)
    return [replace(job, is_for_pypi=best[job.cross] == job.variant) for job in jobs]


def _torch_builds(
    project: Project, settings: ReleaseSettings, variant: VariantPlan
) -> list[_TorchBuild]:
    """The torches to build for: one under the stable ABI, else one for each minor release."""
    default, pythons = requirements.torch(project), _pythons(project, settings)
    if not abi_of(project).uses_aten:
        ends = (MatrixEntry(pythons[0], str(project.min_torch)), MatrixEntry(pythons[-1], NEWEST))
        return [_TorchBuild(variant.variant, default, settings.matrix or ends)]
    versions = variant.listed_torches or re.findall(r"== *(\d+\.\d+(?:\.\d+)?)", default)
    minors = {f"{Version(v).major}{Version(v).minor}": v for v in versions}
    if not minors or len(minors) < len(versions):
        reason = "an ATen wheel is built once for each minor release of torch"
        raise mistake(project, reason, 'list each once, as in torch = ["2.12", "2.13"]')
    return [
        _TorchBuild(
            f"torch{minor}.{variant.variant}",
            torch_requirement(version),
            tuple(MatrixEntry(python, version) for python in pythons),
        )
        for minor, version in minors.items()
    ]


def _matrix_for(project: Project, python: str, matrix: Matrix) -> Matrix:
    if not _is_tied_to_python(project):
        return matrix
    its_own = tuple(entry for entry in matrix if entry.python == python)
    return its_own or (MatrixEntry(python, NEWEST),)


def _is_tied_to_python(project: Project) -> bool:
    return any(library.is_tied_to_python for library in project.settings.libraries.values())


def _pythons(project: Project, settings: ReleaseSettings) -> list[str]:
    if settings.python:
        return sorted(set(settings.python), key=Version)
    required = SpecifierSet(project.document["project"].get("requires-python", ""))
    usual: list[str] = defaults.table("python")["released-for"]
    if supported := [python for python in usual if f"{python}.99" in required]:
        return supported
    reason = f"requires-python admits none of {', '.join(usual)}"
    raise mistake(project, reason, "list the versions to build for under 'python'")
