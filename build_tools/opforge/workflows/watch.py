"""`rebuild --watch`. It polls, which works on every file system, network ones too."""

import time
from collections.abc import Iterable
from contextlib import suppress

from opforge import project as config
from opforge.base import files, log
from opforge.base.errors import OpforgeError
from opforge.compile.staleness import headers
from opforge.compile.staleness.ledger import Ledger
from opforge.package.placement import Placement
from opforge.plan.planning import BuildPlan
from opforge.project.globs import walk
from opforge.workflows import building as pipeline

_POLL_SECONDS = 0.2

Signatures = dict[str, str | None]


def watch(request: pipeline.Request) -> None:
    config.load(request.root, check_files=False)  # a wrong folder is no case for waiting
    while True:
        listed = _signatures(_listed_files(request))
        read = _build(request)
        log.say(log.paint("Watching for changes; Ctrl-C ends it", "dim"))
        while _signatures(_listed_files(request)) == listed and _signatures(read) == read:
            time.sleep(_POLL_SECONDS)


def _build(request: pipeline.Request) -> Signatures:
    """Returns the files that the build read, wherever they lie, as it saw them."""
    try:
        return _recorded(pipeline.rebuild(request))
    except (OpforgeError, OSError) as error:
        log.error(str(error))
    # A compile that fails does not say what it read, so any header may be the one to mend.
    root = request.root.resolve()
    found = walk(root, skip=[root / "build"])
    suspects = [f"{root}/{name}" for name in found if name.endswith(headers.SUFFIXES)]
    with suppress(OpforgeError):
        suspects += _recorded(pipeline.describe(request))
    return _signatures(suspects)


def _recorded(plan: BuildPlan) -> Signatures:
    entries = Ledger(plan.build_dir).entries
    return {p: entry[0] for p, entry in entries.items() if not p.startswith(f"{plan.build_dir}/")}


def _signatures(paths: Iterable[str]) -> Signatures:
    return {path: files.signature(path) for path in paths}


def _listed_files(request: pipeline.Request) -> list[str]:
    names = ["pyproject.toml"]
    with suppress(OpforgeError):
        project = config.load(request.root)
        settings = project.settings
        names += [path for paths in project.matches.values() for path in paths]
        names += headers.listing(project, Placement(project).paths)
        names += [name for name in (settings.ops, settings.cmake, settings.smoke) if name]
        if settings.protos:
            names += [f"{settings.protos.root}/{name}" for name in project.proto_files()]
    return [str(request.root / name) for name in names]
