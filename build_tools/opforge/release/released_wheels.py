"""The wheels that were built from a released sdist, which spare its users a compile."""

import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from packaging.tags import sys_tags

from opforge.base.context import Context
from opforge.base.errors import BuildError
from opforge.base.versions import release_of
from opforge.package.release_note import NotedWheel, ReleaseNote
from opforge.project import flags
from opforge.project.flags import USE_RELEASED_WHEEL, Choices
from opforge.project.globs import walk
from opforge.project.model import Project
from opforge.release import fitting
from opforge.release.hosting import download
from opforge.release.publish.manifest import Manifest
from opforge.toolchain import accelerators
from opforge.toolchain.survey import build_variables
from opforge.toolchain.target import Torch

_MAY_BE_READ = re.compile(rb"""["'](\w+)["']|\bENV(?:\{|\s+)(\w+)""")
# They describe the machine, whose compilers and folders a released wheel does without.
_NO_SETTINGS = re.compile(
    r"CC|CXX|HOME|TMPDIR|VIRTUAL_ENV|CONDA_PREFIX|\w*PATH|\w+_VISIBLE_DEVICES"
)


class ReleasedWheels:
    def __init__(self, note: ReleaseNote, choices: Choices, context: Context) -> None:
        self._note, self._choices, self._context = note, choices, context
        self._tags = [*sys_tags()]

    def torch_releases(self) -> list[str]:
        """The releases of torch with a wheel for this Python, such as "2.13", the newest first."""
        wheels = fitting.installable(self._wheels, self._tags)
        found = {release_of(wheel["build"]["torch"]) for wheel in wheels}
        return ["{}.{}".format(*release) for release in sorted(found, reverse=True)]

    def download(self, torch: Torch, folder: Path) -> tuple[Path, str] | None:
        """Downloads the one that fits. Also returns the sdist's version, on which pip insists."""
        (stem, source), (environ, log) = self._note, (self._context.environ, self._context.log)
        wanted = fitting.Wanted(torch, self._tags, self._choices, source.accelerators, environ)
        chosen = fitting.best(self._wheels, wanted)
        record = self._manifest if chosen else None
        served = {entry["file"]: entry for entry in record["wheels"]} if record else {}
        if not (chosen and record and chosen["file"] in served):
            log.warn(
                f"no wheel of {stem} fits torch {torch.version}, Python "
                f"{platform.python_version()} and your flags, so it is compiled\n"
                f"  {source.address}/ lists those that there are"
            )
            return None
        entry = served[chosen["file"]]
        entry["sha256"] = chosen["sha256"]  # the site says only where it lies
        with _offering_to_compile():
            wheel = download.wheel(source.address, record["name"], entry, folder, environ)
        log.say(f"Using the released {wheel.name}; {USE_RELEASED_WHEEL}=0 compiles instead")
        return wheel, stem.partition("-")[2]

    @cached_property
    def _wheels(self) -> Sequence[NotedWheel]:
        if self._note.source.wheels is not None:
            return self._note.source.wheels
        return [
            NotedWheel(file=entry["file"], sha256=entry["sha256"], build=entry["build"], options={})
            for entry in (self._manifest["wheels"] if self._manifest else ())
        ]

    @cached_property
    def _manifest(self) -> Manifest | None:
        stem, source = self._note
        with _offering_to_compile():
            return download.manifest_of(source.address, stem, self._context.environ)


def variables_that_differ(
    project: Project, note: ReleaseNote, choices: Choices, context: Context
) -> list[str]:
    """Those, other than flags, that the user has set and that may change what is compiled."""
    names = {name for name in build_variables(context.environ) if name.endswith("FLAGS")}
    names |= {name for name in context.environ if name.startswith(("CMAKE_ARGS", "SKBUILD_"))}
    names |= {*note.source.variables}
    own = {
        "setup.py",
        project.settings.cmake,
        *(w[0] for w in project.settings.generators.values()),
    }
    for name in walk(project.root, [project.root / "build"]):
        if name in own or name.endswith(("CMakeLists.txt", ".cmake")):
            found = _MAY_BE_READ.findall((project.root / name).read_bytes())
            names |= {(quoted or in_cmake).decode() for quoted, in_cmake in found}
    names -= {*choices.declared, *map(flags.opposite, choices.declared), *choices.options}
    names -= {name for item in accelerators.ALL for name in item.choosing_variables}
    are_set = (name for name in names if name.isupper() and context.environ.get(name))
    return sorted(name for name in are_set if not _NO_SETTINGS.fullmatch(name))


@contextmanager
def _offering_to_compile() -> Iterator[None]:
    """Makes a failed download an error: a front end would hide a warning, and just seem slow."""
    try:
        yield
    except download.DownloadError as problem:
        fix = f"try again later, or set {USE_RELEASED_WHEEL}=0 to compile the package instead"
        raise BuildError(problem.message, *problem.details, fix=fix) from None
