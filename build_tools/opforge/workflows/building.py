"""The sequences that every front door calls.

Stages that a no-op rebuild does not need are imported where they are used: start-up is most of
its time.
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from opforge import project as config
from opforge.base import files, log
from opforge.base.probe_cache import ProbeCache
from opforge.compile import engine
from opforge.compile.staleness import headers
from opforge.package import contents
from opforge.package import editable as link
from opforge.package.placement import Placement
from opforge.plan import report
from opforge.plan.planning import BuildPlan, Purpose, make_plan
from opforge.project import Project, flags
from opforge.toolchain import environments, target
from opforge.toolchain import survey as machine
from opforge.toolchain.target import Target

if TYPE_CHECKING:
    from opforge.package.packing import Identity


@dataclass(frozen=True)
class Request:
    root: Path
    python: str | Target | None = None
    flags: Mapping[str, str] = field(default_factory=dict)
    flags_origin: str = "command line"
    explain: bool = False
    link: bool = True


def describe(request: Request) -> BuildPlan:
    """The plan of a rebuild, without making or installing anything."""
    project = config.load(request.root)
    _check_operators(project)
    return _plan(request, project, "rebuild", environments.foresee_target)


def rebuild(request: Request) -> BuildPlan:
    started = time.monotonic()
    with _building(request, "rebuild") as plan:
        work = _build_in_place(plan, request.explain)
        newly_linked = request.link and _link(plan)
    log.done(f"Built {plan.project.name} ({work})" if work else "Up to date", started)
    python = plan.machine.target.python
    if newly_linked:
        own, libraries = plan.project.package, [library.name for library in plan.libraries]
        modules = own if own in plan.project.packages else ", ".join(["torch", *libraries[:1]])
        log.say(f'Try it: {python.executable} -c "import {modules}"')
    elif not python.is_environment:
        search_path = os.pathsep.join(link.folders(plan.project))
        log.say(f"{python.executable} is no virtual environment; use PYTHONPATH={search_path}")
    return plan


def editable(request: Request, out: Path) -> Path:
    from opforge.package.wheel import pack_editable

    with _building(request, "rebuild") as plan:
        _build_in_place(plan, request.explain)
        return pack_editable(plan, out)


def wheel(request: Request, out: Path | None, identity: "Identity") -> Path:
    """`{variant}` in `out` stands for cpu, cu130 and the like."""
    from opforge.package.wheel import pack

    started = time.monotonic()
    with _building(request, "wheel") as plan:
        placed = Placement(plan.project).paths
        outcome = _compile(plan, placed, request.explain)
        folder = str(out or plan.project.root / "wheels" / "{variant}")
        built = pack(plan, placed, identity, Path(folder.replace("{variant}", plan.variant)))
    work = report.summary(outcome.steps, outcome.cache) or "nothing compiled"
    log.done(f"Built {built} ({built.stat().st_size / 1e6:.1f} MB; {work})", started)
    return built


def clean(root: Path, *, ignored: bool, dry_run: bool) -> None:
    from opforge.package import clean as cleaning

    started = time.monotonic()
    project = config.load(root, check_files=False)
    if dry_run or not project.state_root.exists():
        count = cleaning.clean(project, ignored=ignored, dry_run=dry_run)
    else:
        with _turn(project):
            count = cleaning.clean(project, ignored=ignored, dry_run=dry_run)
    log.done(f"{'Would remove' if dry_run else 'Removed'} {log.count(count, 'item')}", started)


@contextmanager
def _turn(project: Project) -> Iterator[None]:
    with files.locked(project.state_root / "lock", f"another build of {project.name}"):
        yield


@contextmanager
def _building(request: Request, purpose: Purpose) -> Iterator[BuildPlan]:
    project = config.load(request.root, check_files=False)
    with _turn(project):
        for folder in (project.state_root, project.build_root):
            files.write_if_changed(folder / ".gitignore", "*\n")
        project = config.load(request.root)  # only now: files may come and go while we wait
        plan = _plan(request, project, purpose, environments.ensure_target)
        report.show_plan(plan)
        yield plan


def _plan(
    request: Request,
    project: Project,
    purpose: Purpose,
    choose_target: Callable[[Project, str | None, ProbeCache], Target],
) -> BuildPlan:
    choices = flags.read(project, request.flags, request.flags_origin, os.environ)
    cache = ProbeCache(project.build_root)
    compilers = machine.find_compilers(project, cache)  # before a long download of torch
    python = request.python
    chosen = python if isinstance(python, Target) else choose_target(project, python, cache)
    found = machine.survey(project, choices, chosen, compilers, cache)
    return make_plan(project, choices, found, purpose)


def _check_operators(project: Project) -> None:
    if project.settings.ops:
        from opforge.codegen.operators import spec

        spec.load(project.root / project.settings.ops, project.settings.abi)


def _compile(plan: BuildPlan, placed: set[Path], explain: bool) -> engine.Outcome:
    project = plan.project
    if project.settings.ops:  # the ninja edge would find a mistake too, but not as a ConfigError
        ops_yaml = str(project.root / project.settings.ops)

        def validate() -> tuple[dict[str, bool], list[str]]:
            _check_operators(project)
            return {}, [ops_yaml]

        ProbeCache(project.build_root).get((ops_yaml, project.settings.abi), validate)
    return engine.build(plan, headers.listing(project, placed), explain=explain)


def _build_in_place(plan: BuildPlan, explain: bool) -> str:
    """Returns a summary of the work, which is empty if there was none."""
    placement = Placement(plan.project)
    outcome = _compile(plan, placement.paths, explain)
    guard = contents.freshness_guard(plan, outcome.ledger)
    changed = placement.update(contents.generated(plan, placement.paths) | guard)
    outcome.steps["place"] = len(changed)
    for path in changed if explain else ():
        action = "place" if path.exists() else "remove"
        reason = "it differs from the build's" if path.exists() else "it is no longer produced"
        log.say(f"  {action} {path.relative_to(plan.project.root)}: {reason}")
    return report.summary(outcome.steps, outcome.cache)


def _link(plan: BuildPlan) -> bool:
    python = plan.machine.target.python
    if not python.is_environment or link.is_current(plan):
        return False
    import tempfile

    from opforge.package.wheel import pack_editable

    with tempfile.TemporaryDirectory(prefix="opforge-") as scratch:
        link.install(plan, pack_editable(plan, Path(scratch)))
    # The install changed site-packages; probing again now spares the next run.
    target.find(python.executable, "", ProbeCache(plan.project.build_root))
    return True
