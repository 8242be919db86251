"""`opforge wheel`."""

from pathlib import Path

from opforge.base.context import Context
from opforge.package.dist_info import Identity
from opforge.toolchain import platforms
from opforge.workflows.building import BuildRequest
from opforge.workflows.routes import route_of


def build_wheel(
    request: BuildRequest, out: Path | None, identity: Identity, context: Context
) -> Path:
    """`{variant}` in `out` stands for cpu, cu130 and the like."""
    if request.platform == platforms.host().name:
        request = request._replace(platform=None)
    if request.platform:
        platforms.named(request.platform)
    return route_of(request.root).build_wheel(request, out, identity, context)
