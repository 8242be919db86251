"""The first half of every build: take the lock, read the project, plan, and compile."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from opforge.base import files, ownership
from opforge.base.context import Context
from opforge.base.errors import ConfigError, MissingInputError
from opforge.base.locks import locked
from opforge.base.log import Logger
from opforge.compile import engine
from opforge.compile.result import BuildResult
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.plan import report
from opforge.plan.abi import abi_of
from opforge.plan.model import BuildPlan, Purpose
from opforge.plan.planning import make_plan
from opforge.project import flags, read_only
from opforge.project.loading import load, load_settings
from opforge.project.model import Project
from opforge.toolchain import accelerators, survey, target_choice
from opforge.toolchain.target import Target


class BuildRequest(NamedTuple):
    root: Path
    python: str | Target | None
    flags: Mapping[str, str]
    flags_origin: str = "command line"
    explain: bool = False
    link: bool = True
    timings: bool = False
    platform: str | None = None
    """The name of another than the host's."""
    python_version: str | None = None
    """That platform's, if it is not the version of `python`."""


def project_lock(project: Project, context: Context) -> AbstractContextManager[None]:
    return locked(project.state_root / "lock", f"another build of {project.name}", context.log)


def is_setup_py(root: Path) -> bool:
    return os.path.isfile(root / "setup.py") and load_settings(root).is_setup_py


@contextmanager
def locked_project(request: BuildRequest, purpose: Purpose, context: Context) -> Iterator[Project]:
    project = _load(request, purpose, context, check_files=False)
    with project_lock(project, context), _naming_empty_submodules(request.root, context):
        for folder in (project.state_root, project.build_root):
            ownership.create(folder / ".gitignore", "*\n")
        yield _load(request, purpose, context)  # only now: files may come and go while we wait


@contextmanager
def planned_build(request: BuildRequest, purpose: Purpose, context: Context) -> Iterator[BuildPlan]:
    """Yields the plan, and holds the project's lock until the block ends."""
    with locked_project(request, purpose, context) as project:
        plan = _plan(request, project, purpose, target_choice.target_installing_if_needed, context)
        announce_plan(plan, context.log)
        yield plan


def announce_plan(plan: BuildPlan, log: Logger) -> None:
    """Someone at a terminal has read it, if it is that of the last build. A log file needs it."""
    shown, summary = plan.project.build_root / "shown" / "plan", ascii(report.summary(plan))
    if not log.is_interactive or files.write_if_changed(shown, summary):
        report.show_plan(plan, log)
    else:
        report.show_warnings(plan, log)


def plan_without_building(
    request: BuildRequest, context: Context, purpose: Purpose = "rebuild"
) -> BuildPlan:
    """Nothing is made or installed, unless a setup.py has to run."""
    with _naming_empty_submodules(request.root, context):
        project = load(request.root)
    _check_operators(project)
    return _plan(request, project, purpose, target_choice.target_without_installing, context)


def compile_plan(
    plan: BuildPlan, placed: set[Path], request: BuildRequest, context: Context
) -> BuildResult:
    project = plan.project
    if project.settings.ops:  # the ninja edge would find a mistake too, but not as a ConfigError
        ops_yaml = str(project.root / project.settings.ops)

        def check() -> Findings:
            _check_operators(project)
            return Findings({}, [ops_yaml])

        ProbeCache(project.build_root).get((ops_yaml, plan.abi), check)
    return engine.build(plan, placed, context, explain=request.explain, timings=request.timings)


def _load(
    request: BuildRequest, purpose: Purpose, context: Context, *, check_files: bool = True
) -> Project:
    project = load(request.root, check_files=check_files)
    project = read_only.with_writable_folders(project, context.environ)
    if project.stand_in and purpose == "rebuild":
        raise ConfigError(
            f"cannot build in place, because {project.root} or its build folder is read-only",
            fix="make it writable, or build a wheel with `opforge wheel --out DIR` or pip",
        )
    return project


@contextmanager
def _naming_empty_submodules(root: Path, context: Context) -> Iterator[None]:
    try:
        yield
    except (ConfigError, MissingInputError) as problem:
        from opforge.package import submodules

        raise submodules.blame(load(root, check_files=False), problem, context.environ) from None


def _plan(
    request: BuildRequest,
    project: Project,
    purpose: Purpose,
    choose_target: Callable[[Project, str | None, Context, ProbeCache], Target],
    context: Context,
) -> BuildPlan:
    built_in, cache = accelerators.built_in_flags(), ProbeCache(project.build_root)
    choices = flags.read(project, request.flags, request.flags_origin, built_in, context)
    python = request.python
    if request.platform and not isinstance(python, Target):
        from opforge.toolchain import cross

        wanted = cross.CrossRequest(request.platform, python, request.python_version)
        return make_plan(*cross.prepare(project, choices, wanted, context, cache), purpose)
    compilers = survey.find_compilers(project, context.environ, cache)  # before torch's download
    target = (
        python if isinstance(python, Target) else choose_target(project, python, context, cache)
    )
    toolchain = survey.survey(project, choices, target, compilers, context.environ, cache)
    return make_plan(project, choices, toolchain, purpose)


def _check_operators(project: Project) -> None:
    if project.settings.ops:
        from opforge.codegen.operators import spec  # with PyYAML, which a no-op does without

        spec.load(project.root / project.settings.ops, abi_of(project))
