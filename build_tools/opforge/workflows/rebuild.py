"""`opforge rebuild`, and pip's editable install: build, then place the files beside the sources.

What a no-op does not need is imported where it is used, because start-up is most of its time.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from opforge.base.context import Context
from opforge.base.ownership import Remover
from opforge.compile.result import BuildResult
from opforge.inputs.probe_cache import ProbeCache
from opforge.package import contents, editable, git_version, other_pythons
from opforge.package.placement import Placement
from opforge.plan.model import BuildPlan
from opforge.toolchain import target
from opforge.workflows.building import (
    BuildRequest,
    compile_plan,
    is_setup_py,
    plan_without_building,
    planned_build,
)


class _InPlace(NamedTuple):
    plan: BuildPlan
    work: str
    git_version: str | None
    pack_link: Callable[[Path], Path]
    """Writes the editable wheel into a folder."""


def rebuild(request: BuildRequest, context: Context) -> BuildPlan:
    started, log = time.monotonic(), context.log
    with _built_in_place(request, context) as (plan, work, version, pack_link):
        newly_linked = request.link and _link_into_target(plan, version, pack_link, context)
    log.done(f"Built {plan.project.name} ({work})" if work else "Up to date", started)
    python = plan.target.python
    if newly_linked:
        log.say(f'Try it: {python.executable} -c "import {_modules_to_try(plan)}"')
    elif not python.is_environment:
        search_path = os.pathsep.join(editable.import_folders(plan.project))
        log.say(f"{python.executable} is no virtual environment; use PYTHONPATH={search_path}")
    return plan


def editable_wheel(request: BuildRequest, out: Path, context: Context) -> Path:
    with _built_in_place(request, context) as built:
        return built.pack_link(out)


def prepare_metadata(request: BuildRequest, out: Path, context: Context) -> Path:
    """The .dist-info folder of the wheel that `editable_wheel` would give."""
    from opforge.package.dist_info import Identity
    from opforge.workflows.wheel import write_metadata

    if is_setup_py(request.root):
        from opforge.workflows import setup_py

        with setup_py.started(request, "rebuild", context) as build:
            return build.write_metadata(out, Identity())
    plan = plan_without_building(request, context)
    version = git_version.as_of_last_commit(plan.project, context.environ)
    return write_metadata(plan, Identity(version=version), out, context)


@contextmanager
def _built_in_place(request: BuildRequest, context: Context) -> Iterator[_InPlace]:
    if is_setup_py(request.root):
        from opforge.workflows import setup_py

        with setup_py.started(request, "rebuild", context) as build:
            plan, work = build.in_place()
            yield _InPlace(plan, work, None, partial(build.link, plan))
        return
    with planned_build(request, "rebuild", context) as plan:
        version = git_version.as_of_last_commit(plan.project, context.environ)
        built, placed = _build_in_place(plan, request, context)
        pack_link = partial(_pack_link, plan, version, context=context)
        yield _InPlace(plan, built.summary(placed), version, pack_link)


def _pack_link(plan: BuildPlan, version: str | None, out: Path, context: Context) -> Path:
    from opforge.package.dist_info import Identity
    from opforge.package.wheel import metadata_of, pack_editable

    metadata = metadata_of(plan, Identity(version=version), context.environ)
    return pack_editable(plan, metadata, out, context.environ)


def _modules_to_try(plan: BuildPlan) -> str:
    project = plan.project
    if project.package in project.packages:
        return project.package
    names = [library.name for library in plan.libraries]
    names += [*project.packages, *(module.stem for module in project.modules)]
    return ", ".join(["torch", *names[:1]])


def _build_in_place(
    plan: BuildPlan, request: BuildRequest, context: Context
) -> tuple[BuildResult, int]:
    """Also returns how many files beside the sources changed."""
    project, log = plan.project, context.log
    placement = Placement(project)
    built = compile_plan(plan, placement.paths, request, context)
    spared, wanted = other_pythons.leave_room(plan, placement.paths)
    wanted |= contents.generated(plan, built, placement.paths)
    wanted |= contents.freshness_guard(plan, built)
    inputs = (project.root / name for name in built.source_digests)
    changed = placement.update(wanted, spared, Remover(project.root, context.environ, inputs), log)
    for path in changed if request.explain else ():
        action = "place" if path.exists() else "remove"
        reason = "it differs from the build's" if path.exists() else "it is no longer produced"
        log.say(f"  {action} {path.relative_to(project.root)}: {reason}")
    return built, len(changed)


def _link_into_target(
    plan: BuildPlan, version: str | None, pack_link: Callable[[Path], Path], context: Context
) -> bool:
    """Whether it had to be done."""
    python = plan.target.python
    if not python.is_environment:
        return False
    editable.remember(plan)
    if editable.is_current(plan, version):
        return False
    import tempfile

    with tempfile.TemporaryDirectory(prefix="opforge-") as scratch:
        editable.install(plan, pack_link(Path(scratch)), context)
    # The install changed site-packages; probing again now spares the next run.
    target.find(python.executable, "", context.environ, ProbeCache(plan.project.build_root))
    return True
