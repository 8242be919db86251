"""A folder with a wheel of everything that a build imports, so that it needs no network."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from packaging.requirements import InvalidRequirement, Requirement

from opforge.base import files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.package import wheel_writer
from opforge.plan.abi import ATEN, abi_of
from opforge.project import requirements
from opforge.project.model import Project
from opforge.release import cache, torch_builds
from opforge.release.jobs import Job


class _Need(NamedTuple):
    requirement: str
    identity: str
    """Changes when what the requirement leads to does."""


@contextmanager
def held(project: Project, job: Job, context: Context) -> Iterator[Path]:
    declared = requirements.on_any_machine(project.document)
    abi, environ = ATEN if project.is_setup_py else abi_of(project), context.environ
    with tempfile.TemporaryDirectory() as scratch:
        needs = [
            _as_wheel(project, text, Path(scratch, str(number)), environ)
            for number, text in enumerate([*declared, *requirements.for_wheel(project)])
        ]
        wanted = [need.requirement for need in needs]

        def make(folder: Path) -> None:
            torch, sparing = _torch(job, environ), cache.download_variables(context)
            if abi.uses_aten:  # or a setup.py, which imports torch
                _download(folder, job, [torch, *wanted], sparing)
            else:  # only torch's own files are read, which spares gigabytes of GPU libraries
                _download(folder, job, ["--no-deps", torch], sparing)
                _download(folder, job, wanted, sparing)

        identities = [need.identity for need in needs]
        key = (identities, job.python, job.torch, job.torch_label, abi, job.platform)
        with cache.with_torch("wheels", key, make, context) as folder:
            yield folder


def _torch(job: Job, environ: Environ) -> str:
    if "@" in job.torch:
        return job.torch
    return torch_builds.find(
        job.torch, job.torch_label, job.python, job.platform, environ
    ).requirement


def _as_wheel(project: Project, text: str, folder: Path, environ: Environ) -> _Need:
    """A requirement with a URL is built now: a container cannot follow it, and it may move."""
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
    _pip(
        ["wheel", "--no-deps", "--wheel-dir", folder, text], f"pip could not build {text}", environ
    )
    (wheel,) = folder.glob("*.whl")
    requirement.url = wheel.as_uri()
    return _Need(str(requirement), f"{text} {files.sha256(wheel)}")


def _download(folder: Path, job: Job, arguments: Sequence[str], environ: Environ) -> None:
    target = [f"--python-version={job.python}"]
    target += [f"--platform={tag}" for tag in job.platform.installable_tags]
    _pip(
        ["download", "--dest", folder, "--only-binary=:all:", *target, *arguments],
        f"pip could not download the build's requirements for Python {job.python}",
        environ,
    )


def _pip(arguments: Sequence[str | Path], failure: str, environ: Environ) -> None:
    process.capture(
        [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", *arguments],
        failure=failure,
        fix="check the network and pip's settings",
        env=process.for_other_python(environ) | wheel_writer.reproducible_time(environ),
    )
