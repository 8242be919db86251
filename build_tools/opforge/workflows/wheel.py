"""`opforge wheel`, and the wheels and sdists that pip and other front ends ask for."""

import time
from pathlib import Path

from opforge.base.context import Context
from opforge.package import sdist
from opforge.package.packing import Identity
from opforge.package.placement import Placement
from opforge.package.wheel import pack
from opforge.project.loading import load
from opforge.workflows.building import BuildRequest, compile_plan, planned_build


def build_wheel(
    request: BuildRequest, out: Path | None, identity: Identity, context: Context
) -> Path:
    """`{variant}` in `out` stands for cpu, cu130 and the like."""
    started = time.monotonic()
    with planned_build(request, "wheel", context) as plan:
        placed = Placement(plan.project).paths
        built = compile_plan(plan, placed, request, context)
        pattern = str(out or plan.project.root / "wheels" / "{variant}")
        folder = Path(pattern.replace("{variant}", plan.variant))
        wheel = pack(plan, built, placed, identity, folder, context)
    work = built.summary() or "nothing compiled"
    context.log.done(f"Built {wheel} ({wheel.stat().st_size / 1e6:.1f} MB; {work})", started)
    return wheel


def build_sdist(root: Path, out: Path, identity: Identity, context: Context) -> Path:
    return sdist.build(load(root), out, identity, context)
