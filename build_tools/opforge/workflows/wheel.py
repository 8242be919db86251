"""`opforge wheel`, and the wheels and sdists that pip and other front ends ask for."""

import time
from pathlib import Path

from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.package import sdist, submodules
from opforge.package.packing import Identity
from opforge.package.placement import Placement
from opforge.package.wheel import members_of, pack
from opforge.project.loading import load
from opforge.workflows.building import BuildRequest, compile_plan, planned_build


def build_wheel(
    request: BuildRequest, out: Path | None, identity: Identity, context: Context
) -> Path:
    """`{variant}` in `out` stands for cpu, cu130 and the like."""
    from opforge.verify.loading import packed  # with pyelftools, which an sdist does without

    started = time.monotonic()
    with planned_build(request, "wheel", context) as plan:
        placement = Placement(plan.project)
        built = compile_plan(plan, placement.paths, request, context)
        placed = placement.paths_not_to_pack(built.source_digests, context.environ)
        pattern = str(out or plan.project.root / "wheels" / "{variant}")
        folder = Path(pattern.replace("{variant}", plan.variant))
        members = members_of(plan, built, placed, identity, context)
        packed.check(plan, members, context)
        wheel = pack(plan, built, members, identity, folder, context.environ)
    work = built.summary() or "nothing compiled"
    context.log.done(f"Built {wheel} ({wheel.stat().st_size / 1e6:.1f} MB; {work})", started)
    return wheel


def build_sdist(root: Path, out: Path, identity: Identity, context: Context) -> Path:
    try:
        project = load(root)
    except ConfigError:  # the files that it misses may be a submodule's
        submodules.require_needed(load(root, check_files=False), context)
        raise
    return sdist.build(project, out, identity, context)
