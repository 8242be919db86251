"""A folder with a wheel of everything that a build imports, so that it needs no network."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from packaging.requirements import InvalidRequirement, Requirement

from opforge.base import files
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.package import wheel_writer
from opforge.project import requirements
from opforge.project.model import Project
from opforge.release import cache, torch_builds
from opforge.release.jobs import Job
from opforge.toolchain import downloads


class _Need(NamedTuple):
    requirement: str
    identity: str
    """Changes when what the requirement leads to does."""


@contextmanager
def locked_folder(project: Project, job: Job, context: Context) -> Iterator[Path]:
    declared = requirements.portable(project.document)
    imports_torch = project.build_imports_torch or job.is_tied_to_torch
    with files.scratch_folder() as scratch:
        needs = [
            _as_wheel(project, text, scratch / str(number), context.environ)
            for number, text in enumerate([*declared, *requirements.for_wheel(project)])
        ]
        wanted = [need.requirement for need in needs]

        def make(folder: Path) -> None:
            (torch, *companions), environ = _torch(job, context), cache.download_variables(context)
            # A stable build reads only torch's own files, which spares gigabytes of GPU libraries.
            whole = [torch, *companions, *wanted]
            for batch in [whole] if imports_torch else [["--no-deps", torch], wanted]:
                downloads.wheels(batch, job.platform, job.python, folder, environ)

        identities = [need.identity for need in needs]
        key = (identities, job.python, job.torch, job.torch_label, imports_torch, job.platform)
        with cache.evictable_folder("wheels", key, make, context) as folder:
            yield folder


def _torch(job: Job, context: Context) -> list[str]:
    if "@" in job.torch:
        return [job.torch]
    found = torch_builds.find(job.torch, job.torch_label, job.python, job.platform, context.environ)
    return [found.requirement, *found.companions]


def _as_wheel(project: Project, text: str, folder: Path, environ: Environ) -> _Need:
    """Builds a requirement that has a URL: a container cannot follow that, and it may move."""
    try:
        text = text.replace("${PROJECT_ROOT}", quote(str(project.root)))  # as uv does
        requirement = Requirement(text)
    except InvalidRequirement:
        raise ConfigError(
            f"{project.file}: build-system.requires cannot have {text!r}",
            fix="write a name with versions, or NAME @ URL",
        ) from None
    if requirement.url is None and requirement.name.lower() == "opforge":
        raise ConfigError(
            f"{project.file}: opforge is on no index, so {text!r} would fetch a stranger's package",
            fix='name its source in build-system.requires, as in "opforge @ git+URL"',
        )
    if requirement.url is None:
        return _Need(text, text)
    arguments = ["wheel", "--no-deps", f"--wheel-dir={folder}", text]
    dated = {**environ, **wheel_writer.reproducible_time(environ)}
    downloads.pip(arguments, f"pip could not build {text}", dated)
    (wheel,) = folder.glob("*.whl")
    requirement.url = wheel.as_uri()
    return _Need(str(requirement), f"{text} {files.sha256(wheel)}")
