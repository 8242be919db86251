"""`rebuild --watch`. It polls, which works on every file system, network ones too."""

import time
from functools import partial
from pathlib import Path

from opforge.base.context import Context
from opforge.base.errors import OpforgeError
from opforge.inputs import state
from opforge.project.globs import walk
from opforge.project.loading import load
from opforge.workflows import idle
from opforge.workflows.building import BuildRequest
from opforge.workflows.rebuild import rebuild

_POLL_SECONDS = 0.2


def watch(request: BuildRequest, context: Context) -> None:
    log, root = context.log, load(request.root, check_files=False).root
    outside: list[str] = []
    while True:
        sources, inputs = _stamps(root), None
        try:
            rebuild(request, context)
            inputs = idle.watched(partial(rebuild, request), context)
        except (OpforgeError, OSError) as error:
            log.error(str(error))
        log.say(log.paint("Watching for changes; Ctrl-C ends it", "dim"))
        if inputs:
            paths = (state.path_of(row) for row in inputs.rows if row.startswith(state.STAMP))
            outside = [path for path in paths if not path.startswith(f"{root}/")]
            while not state.Checker(context.environ).changes(inputs.rows):
                time.sleep(_POLL_SECONDS)
            continue
        # A build that failed, or that always has work, does not say which file may be the next.
        rows = [state.describe(state.STAMP, path) for path in outside]
        while _stamps(root) == sources and not state.Checker().changes(rows):
            time.sleep(_POLL_SECONDS)


def _stamps(root: Path) -> dict[str, str | None]:
    """Of the project's files, less those that builds write."""
    names = (name for name in walk(root, [root / "build"]) if ".egg-info/" not in name)
    written = (name for name in names if not name.endswith(".so") and "/_opforge" not in name)
    return {name: state.signature(root / name) for name in written}
