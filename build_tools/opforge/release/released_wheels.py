"""The wheels that were built from a released sdist, which spare its users a compile."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from packaging.tags import sys_tags

from opforge.base.errors import BuildError
from opforge.base.log import Logger
from opforge.base.versions import release_of
from opforge.package.release_note import ReleaseNote
from opforge.project.flags import USE_RELEASED_WHEEL, Choices
from opforge.release import fitting
from opforge.release.hosting import download
from opforge.release.publish.manifest import Manifest
from opforge.toolchain.target import Torch


class ReleasedWheels:
    def __init__(self, note: ReleaseNote, choices: Choices, log: Logger) -> None:
        self._note, self._choices, self._log = note, choices, log
        self._tags = [*sys_tags()]

    def torch_releases(self) -> list[str]:
        """The releases of torch with a wheel for this Python, such as "2.13", the newest first."""
        wheels = fitting.installable(self._manifest["wheels"], self._tags) if self._manifest else []
        found = {release_of(wheel["build"]["torch"]) for wheel in wheels}
        return ["{}.{}".format(*release) for release in sorted(found, reverse=True)]

    def download(self, torch: Torch, folder: Path) -> tuple[Path, str] | None:
        """Downloads the one that fits. Also returns the sdist's version, on which pip insists."""
        source, record, log = self._note.source, self._manifest, self._log
        wanted = fitting.Wanted(torch, self._tags, self._choices, source.accelerators)
        if record is None or (entry := fitting.best(record["wheels"], wanted)) is None:
            log.warn(
                f"no wheel of {self._note.stem} fits torch {torch.version}, Python "
                f"{platform.python_version()} and your flags, so it is compiled\n"
                f"  {source.address}/ lists those that there are"
            )
            return None
        with _offering_to_compile():
            wheel = download.wheel(source.address, record["name"], entry, folder)
        log.say(f"Using the released {wheel.name}; {USE_RELEASED_WHEEL}=0 compiles instead")
        return wheel, record["version"]

    @cached_property
    def _manifest(self) -> Manifest | None:
        with _offering_to_compile():
            return download.manifest_of(self._note.source.address, self._note.stem)


@contextmanager
def _offering_to_compile() -> Iterator[None]:
    """Makes a failed download an error: a front end would hide a warning, and just seem slow."""
    try:
        yield
    except download.DownloadError as problem:
        fix = f"try again later, or set {USE_RELEASED_WHEEL}=0 to compile the package instead"
        raise BuildError(problem.message, *problem.details, fix=fix) from None
