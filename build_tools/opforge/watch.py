"""`rebuild --watch`. It polls, which works on every file system, network ones too."""

import time
from collections.abc import Iterable
from contextlib import suppress

from opforge import config, files, log, pipeline
from opforge.compile import headers
from opforge.errors import OpforgeError
from opforge.package.placement import Placement

_POLL_SECONDS = 0.2


def watch(request: pipeline.Request) -> None:
    config.load(request.root, check_files=False)  # a wrong folder is no case for waiting
    while True:
        listed = _signatures(_listed_files(request))
        try:
            pipeline.rebuild(request)
        except (OpforgeError, OSError) as error:
            log.error(str(error))
        read = _signatures(_files_read(request))
        log.say(log.paint("Watching for changes; Ctrl-C ends it", "dim"))
        while _signatures(_listed_files(request)) == listed and _signatures(read) == read:
            time.sleep(_POLL_SECONDS)


def _signatures(paths: Iterable[str]) -> dict[str, str | None]:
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


def _files_read(request: pipeline.Request) -> list[str]:
    """Adds the headers from anywhere else that the last build read."""
    from opforge.compile.ledger import Ledger

    with suppress(OpforgeError):
        build_dir = pipeline.describe(request).build_dir
        return [path for path in Ledger(build_dir).entries if not path.startswith(f"{build_dir}/")]
    return []
