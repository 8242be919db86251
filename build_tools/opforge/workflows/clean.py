"""`opforge clean`: removes what the tool made and, on request, what git ignores."""

import os
import time
from contextlib import nullcontext, suppress
from pathlib import Path

from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.base.log import counted
from opforge.base.ownership import Remover
from opforge.package import contents, editable, leftovers
from opforge.package.placement import Placement
from opforge.project import work_folders
from opforge.project.globs import walk
from opforge.project.inputs import declared_inputs, files_in_flags
from opforge.project.loading import load
from opforge.project.model import Project
from opforge.toolchain.environments import uv_workspace
from opforge.workflows.building import project_lock
from opforge.workflows.routes import route_of


def clean(root: Path, context: Context, *, ignored: bool, dry_run: bool) -> None:
    started, inside, count = time.monotonic(), load(root, check_files=False), 0
    outside = work_folders.outside(inside, context.environ)
    places = [route_of(root).last_built(project) for project in (outside, inside)]
    read = [name for _, names in places for name in names]
    for project, _ in places:
        is_inside, has_state = project.stand_in is None, project.state_root.exists()
        with project_lock(project, context) if has_state and not dry_run else nullcontext():
            if is_inside or has_state:
                count += _clean(project, read, context, ignored and is_inside, dry_run)
    verb = "Would remove" if dry_run else "Removed"
    context.log.done(f"{verb} {counted(count, 'item')}", started)


def _clean(
    project: Project,
    read: list[str],
    context: Context,
    ignored: bool,
    dry_run: bool,
) -> int:
    """Returns how many things were, or would be, removed."""
    root, log = project.root, context.log
    placement = Placement(project)
    remover = Remover(root, context.environ, _inputs(project, read, placement.paths))
    placed = placement.removable(sorted(placement.paths), remover)
    caches, state = leftovers.caches(project), leftovers.state(project)
    ours = {*placed, *placement.records, project.build_root, project.state_root, *caches}
    others = leftovers.ignored_files(root, context.environ) if ignored else []
    others = remover.removable([*caches, *(p for p in others if ours.isdisjoint((p, *p.parents)))])
    targets = editable.linked_targets(project)
    verb = "would remove" if dry_run else "remove"
    for python in targets:
        log.say(f"  {verb} {project.name} from {python}")
    for path in (*placed, *others):
        log.say(
            f"  {verb} {os.fsencode(str(path).removeprefix(f'{root}/')).decode(errors='replace')}"
        )
    if not dry_run:
        for site, links in targets.values():
            editable.uninstall(project, site, links)
        placement.remove(placed, None, remover)
        remover.remove([*others, *state], [project.stand_in or root])
        if placed:
            _make_uv_build_again(project)
    return len(targets) + len(placed) + len(others)


def _make_uv_build_again(project: Project) -> None:
    """uv takes its last build for current until the ctime of one of its cache keys changes."""
    if (uv_workspace(project.root) / "uv.lock").is_file():
        with suppress(OSError):
            stat = project.file.stat()
            os.utime(project.file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def _inputs(project: Project, read: list[str], placed: set[Path]) -> set[Path]:
    """What the settings name, and what the last build in place read."""
    with suppress(ConfigError):
        project = load(project.root)
    root, settings = project.root, project.settings
    names = [project.file.name, settings.ops, settings.cmake, *read]
    names += project.source_files
    with suppress(ConfigError):
        names += declared_inputs(project)
    names += files_in_flags(project)
    # A folder that holds the project's packages holds far more than headers.
    for folder in (root / name for name in project.include_dirs):
        if not any(path.is_relative_to(folder.resolve()) for path in (root, *project.import_roots)):
            names += [f"{folder}/{n}" for n in walk(folder) if folder / n not in placed]
    copies = [(member, file) for member, file in contents.copies(project) if file not in placed]
    # A copy is no loss for as long as its original is there.
    spare = {project.in_place(member) for member, _ in copies} & placed
    paths = {root / name for name in names if name} - spare
    paths = {path for path in paths if not path.is_relative_to(project.real_build_root)}
    return paths | {file for _, file in copies}
