"""`rebuild --watch`. It polls, which works on every file system, network ones too."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from opforge.base import files
from opforge.base.context import Context
from opforge.base.errors import OpforgeError
from opforge.compile.engine import inputs_of_last_build
from opforge.compile.staleness import headers
from opforge.package.placement import Placement
from opforge.project.globs import walk
from opforge.project.loading import load
from opforge.workflows.building import BuildRequest, plan_without_building
from opforge.workflows.rebuild import rebuild

_POLL_SECONDS = 0.2

Signatures = Mapping[str, str | None]


def watch(request: BuildRequest, context: Context) -> None:
    log = context.log
    load(request.root, check_files=False)  # a wrong folder is no case for waiting
    while True:
        listed = _signatures(_listed_files(request))
        read = _build(request, context)
        log.say(log.paint("Watching for changes; Ctrl-C ends it", "dim"))
        while _signatures(_listed_files(request)) == listed and _signatures(read) == read:
            time.sleep(_POLL_SECONDS)


def _build(request: BuildRequest, context: Context) -> Signatures:
    """Returns the files that the build read, wherever they lie, as it saw them."""
    try:
        return inputs_of_last_build(rebuild(request, context))
    except (OpforgeError, OSError) as error:
        context.log.error(str(error))
    # A compile that fails does not say what it read, so any header may be the one to mend.
    root = request.root.resolve()
    found = walk(root, skip=[root / "build"])
    suspects = [f"{root}/{name}" for name in found if name.endswith(headers.SUFFIXES)]
    with suppress(OpforgeError):
        suspects += inputs_of_last_build(plan_without_building(request, context))
    return _signatures(suspects)


def _signatures(paths: Iterable[str]) -> Signatures:
    return {path: files.signature(path) for path in paths}


def _listed_files(request: BuildRequest) -> list[str]:
    names = ["pyproject.toml"]
    with suppress(OpforgeError):
        project = load(request.root)
        settings = project.settings
        names += [path for paths in project.matches.values() for path in paths]
        names += headers.listing(project, Placement(project).paths)
        names += [name for name in (settings.ops, settings.cmake, settings.smoke) if name]
        if settings.protos:
            names += [f"{settings.protos.root}/{name}" for name in project.proto_files()]
    return [str(request.root / name) for name in names]
