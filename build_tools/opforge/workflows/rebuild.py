"""`opforge rebuild`, and pip's editable install: build, then place the files beside the sources.

What a no-op does not need is imported where it is used, because start-up is most of its time.
"""

import os
import time
from pathlib import Path

from opforge.base.context import Context
from opforge.base.ownership import Remover
from opforge.base.probe_cache import ProbeCache
from opforge.compile.result import BuildResult
from opforge.package import contents, editable, other_pythons
from opforge.package.placement import Placement
from opforge.plan.model import BuildPlan
from opforge.toolchain import target
from opforge.workflows.building import BuildRequest, compile_plan, planned_build


def rebuild(request: BuildRequest, context: Context) -> BuildPlan:
    started, log = time.monotonic(), context.log
    with planned_build(request, "rebuild", context) as plan:
        built, placed = _build_in_place(plan, request, context)
        newly_linked = request.link and _link_into_target(plan, built, context)
    work = built.summary(placed)
    log.done(f"Built {plan.project.name} ({work})" if work else "Up to date", started)
    python = plan.target.python
    if newly_linked:
        own = plan.project.package
        modules = own if own in plan.project.packages else f"torch, {plan.libraries[0].name}"
        log.say(f'Try it: {python.executable} -c "import {modules}"')
    elif not python.is_environment:
        search_path = os.pathsep.join(editable.import_folders(plan.project))
        log.say(f"{python.executable} is no virtual environment; use PYTHONPATH={search_path}")
    return plan


def editable_wheel(request: BuildRequest, out: Path, context: Context) -> Path:
    from opforge.package.wheel import pack_editable

    with planned_build(request, "rebuild", context) as plan:
        built, _ = _build_in_place(plan, request, context)
        return pack_editable(plan, built, out, context.environ)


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
    loader = project.in_place(f"{project.package}/_opforge.py")
    if project.package != project.unshared_package and loader in changed:
        log.warn(
            f"the generated files are in {project.package}, where another distribution of that "
            "namespace may replace them\n  fix: import `_opforge` from "
            f"{project.unshared_package}, and they will go there"
        )
    for path in changed if request.explain else ():
        action = "place" if path.exists() else "remove"
        reason = "it differs from the build's" if path.exists() else "it is no longer produced"
        log.say(f"  {action} {path.relative_to(project.root)}: {reason}")
    return built, len(changed)


def _link_into_target(plan: BuildPlan, built: BuildResult, context: Context) -> bool:
    """Whether it had to be done."""
    python = plan.target.python
    if not python.is_environment:
        return False
    editable.remember(plan)
    if editable.is_current(plan):
        return False
    import tempfile

    from opforge.package.wheel import pack_editable

    with tempfile.TemporaryDirectory(prefix="opforge-") as scratch:
        editable.install(plan, pack_editable(plan, built, Path(scratch), context.environ), context)
    # The install changed site-packages; probing again now spares the next run.
    target.find(python.executable, "", context.environ, ProbeCache(plan.project.build_root))
    return True
