"""`opforge clean`: removes what the tool made and, on request, what git ignores."""

import time
from contextlib import nullcontext
from pathlib import Path

from opforge.base import files
from opforge.base.context import Context
from opforge.base.git import Git
from opforge.base.log import counted
from opforge.package import editable, leftovers
from opforge.package.placement import Placement
from opforge.project.loading import load
from opforge.project.model import Project
from opforge.workflows.building import project_lock


def clean(root: Path, context: Context, *, ignored: bool, dry_run: bool) -> None:
    started = time.monotonic()
    project = load(root, check_files=False)
    needs_lock = project.state_root.exists() and not dry_run
    with project_lock(project, context) if needs_lock else nullcontext():
        count = _clean(project, context, ignored=ignored, dry_run=dry_run)
    verb = "Would remove" if dry_run else "Removed"
    context.log.done(f"{verb} {counted(count, 'item')}", started)


def _clean(project: Project, context: Context, *, ignored: bool, dry_run: bool) -> int:
    """Returns how many things were, or would be, removed."""
    placement, log, git = Placement(project), context.log, Git(project.root, context.environ)
    tracked = {project.root / name for name in git.list_files("--cached") or ()}
    placed = [path for path in sorted(placement.paths - tracked) if placement.is_removable(path)]
    caches = leftovers.caches(project)
    ours = {*placed, project.build_root, project.state_root, *caches}
    others = (
        [p for p in leftovers.ignored_files(project.root, git) if ours.isdisjoint((p, *p.parents))]
        if ignored
        else []
    )
    pythons = editable.linked_pythons(project)
    verb = "would remove" if dry_run else "remove"
    for python in pythons:
        log.say(f"  {verb} {project.name} from {python}")
    for path in (*placed, *caches, *others):
        log.say(f"  {verb} {path.relative_to(project.root)}")
    if not dry_run:
        for python in pythons:
            editable.uninstall(project, python, context)
        placement.remove(placed, log)
        for path in (*caches, *others, project.state_root):
            files.remove(path)
            leftovers.remove_empty_parents(path, project.root)
    return len(pythons) + len(placed) + len(caches) + len(others)
