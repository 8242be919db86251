"""`opforge rebuild`: builds beside the sources, and makes them importable in the target."""

import os
import time

from opforge.base import files
from opforge.base.context import Context
from opforge.inputs.probe_cache import ProbeCache
from opforge.package import editable
from opforge.plan.model import BuildPlan
from opforge.toolchain import target
from opforge.workflows.building import BuildRequest, InPlace
from opforge.workflows.routes import route_of


def rebuild(request: BuildRequest, context: Context) -> BuildPlan:
    started, log = time.monotonic(), context.log
    with route_of(request.root).in_place(request, context) as built:
        newly_linked = request.link and _link_into_target(built, context)
    plan, work = built.plan, built.work
    log.done(f"Built {plan.project.name} ({work})" if work else "Up to date", started)
    python = plan.target.python
    if newly_linked:
        log.say(f'Try it: {python.executable} -c "import {_modules_to_try(plan)}"')
    elif not python.is_environment:
        search_path = os.pathsep.join(editable.import_folders(plan.project))
        log.say(f"{python.executable} is no virtual environment; use PYTHONPATH={search_path}")
    return plan


def _modules_to_try(plan: BuildPlan) -> str:
    project = plan.project
    if project.package in project.packages:
        return project.package
    names = [library.name for library in plan.libraries]
    names += [*project.packages, *(module.stem for module in project.modules)]
    return ", ".join(["torch", *names[:1]])


def _link_into_target(built: InPlace, context: Context) -> bool:
    """Whether it had to be done."""
    plan = built.plan
    python = plan.target.python
    if not python.is_environment:
        return False
    editable.remember(plan)
    if editable.is_current(plan, built.pointer):
        return False
    with files.scratch_folder() as scratch:
        editable.install(plan, built.pack_link(scratch), context)
    # The install changed site-packages; probing again now spares the next run.
    target.find(python.executable, "", context.environ, ProbeCache(plan.project.build_root))
    return True
