"""Answers a front end that builds a released sdist with the wheel that was built from it."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from packaging.tags import sys_tags

from opforge.base.context import Context
from opforge.base.errors import BuildError
from opforge.base.versions import release_of
from opforge.package import release_note
from opforge.package.release_note import ReleaseNote
from opforge.project import read_only
from opforge.project.flags import USE_RELEASED_WHEEL, Choices
from opforge.project.model import Project
from opforge.release import fitting
from opforge.release.hosting import download
from opforge.release.publish.manifest import Manifest
from opforge.toolchain.front_end import FrontEnd
from opforge.toolchain.target import Torch


class ReleasedWheels:
    def __init__(
        self, project: Project, note: ReleaseNote, choices: Choices, context: Context
    ) -> None:
        self._project, self._note, self._choices, self._context = project, note, choices, context
        self._tags = [*sys_tags()]

    def torch_releases(self) -> list[str]:
        """Those that have a wheel for this Python, such as "2.13", the newest first."""
        wheels = fitting.installable(self._manifest["wheels"], self._tags) if self._manifest else []
        found = {release_of(wheel["build"]["torch"]) for wheel in wheels}
        return ["{}.{}".format(*release) for release in sorted(found, reverse=True)]

    def fetch(self, torch: Torch) -> tuple[Path, str] | None:
        """Downloads the one that fits. Also returns the sdist's version, on which pip insists."""
        source, record, log = self._note.source, self._manifest, self._context.log
        wanted = fitting.Wanted(torch, self._tags, self._choices, source.accelerators)
        if record is None or (entry := fitting.best(record["wheels"], wanted)) is None:
            log.warn(
                f"no wheel of {self._note.stem} fits torch {torch.version}, Python "
                f"{platform.python_version()} and your flags, so it is compiled\n"
                f"  {source.address}/ lists those that there are"
            )
            return None
        project = read_only.with_writable_folders(self._project, self._context.environ)
        with _offering_to_compile():
            wheel = download.wheel(source.address, record["name"], entry, project.build_root)
        log.say(f"Using the released {wheel.name}; {USE_RELEASED_WHEEL}=0 compiles instead")
        return wheel, record["version"]

    @cached_property
    def _manifest(self) -> Manifest | None:
        with _offering_to_compile():
            return download.manifest_of(self._note.source.address, self._note.stem)


def offered(project: Project, choices: Choices, context: Context) -> ReleasedWheels | None:
    """None unless the project is a released sdist, and its user has not asked for a compile."""
    if choices.requested(USE_RELEASED_WHEEL) is False:
        return None
    if (note := release_note.read(project.root)) is None:
        return None
    if FrontEnd.calling_us(project.root, context.environ).refuses_wheels_of(
        note.stem.partition("-")[0]
    ):
        return None
    return ReleasedWheels(project, note, choices, context)


@contextmanager
def _offering_to_compile() -> Iterator[None]:
    """A front end hides warnings, so a fault of the network would pass for a very slow install."""
    try:
        yield
    except download.DownloadError as problem:
        fix = f"try again later, or set {USE_RELEASED_WHEEL}=0 to compile the package instead"
        raise BuildError(problem.message, *problem.details, fix=fix) from None
