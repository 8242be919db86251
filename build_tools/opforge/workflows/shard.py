"""`opforge wheel --shard K/N`: compiles one share of a build into the compiler cache."""

import re
import tempfile
import time

from opforge.base.context import Context
from opforge.compile.shards import Shard
from opforge.workflows.building import BuildRequest
from opforge.workflows.routes import route_of


def compile_shard(request: BuildRequest, shard: Shard, context: Context) -> None:
    started = time.monotonic()
    with_cache = request._replace(flags={**request.flags, "USE_CCACHE": "1"})
    with tempfile.NamedTemporaryFile("r") as counters:
        # A hit in this machine's own cache must reach the shared one too.
        variables = {"CCACHE_RESHARE": "1", "CCACHE_STATSLOG": counters.name}
        sharing = context.with_variables(variables)
        work = route_of(request.root).compile_shard(with_cache, shard, sharing)
        if re.search(r"(?m)^\w+_storage_(error|timeout)$", counters.read()):
            context.log.warn("the shared cache could not be reached, so run this share again")
    context.log.done(f"{shard.report} ({work or 'it has no source'})", started)
