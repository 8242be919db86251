"""A folder with a wheel of everything that a build imports, so that it needs no network."""

import platform
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from opforge.base import files, process
from opforge.base.errors import ConfigError
from opforge.package import packing
from opforge.project import Project
from opforge.release import cache
from opforge.release.settings import Job
from opforge.toolchain import environments

GLIBC_MINOR = 28


def requirements(project: Project) -> list[str]:
    """What the backend and its wheel hook ask for, apart from torch."""
    declared = project.document.get("build-system", {}).get("requires", [])
    return [*declared, *environments.build_requirements(project)]


def ensure(project: Project, job: Job) -> Path:
    with tempfile.TemporaryDirectory() as scratch:
        wanted, recipe = [], []
        for number, text in enumerate(requirements(project)):
            requirement, identity = _as_wheel(project, text, Path(scratch, str(number)))
            wanted.append(requirement)
            recipe.append(identity)

        def make(folder: Path) -> None:
            if project.settings.abi == "stable":
                # Headers and libraries are all that is read, which spares gigabytes of CUDA.
                _download(folder, job.python, ["--no-deps", job.torch])
                _download(folder, job.python, wanted)
            else:
                _download(folder, job.python, [job.torch, *wanted])

        key = (recipe, job.python, job.torch, project.settings.abi, platform.machine())
        return cache.folder("wheels", key, make)


def _as_wheel(project: Project, text: str, folder: Path) -> tuple[str, str]:
    """A requirement with a URL is built now: a container cannot follow it, and it may move."""
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, TypeError):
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
        return text, text
    _pip(["wheel", "--no-deps", "--wheel-dir", folder, text], f"pip could not build {text}")
    (wheel,) = folder.glob("*.whl")
    requirement.url = wheel.as_uri()
    return str(requirement), f"{text} {files.sha256(wheel)}"


def _download(folder: Path, python: str, arguments: Sequence[str]) -> None:
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(5, GLIBC_MINOR + 1))]
    target = [f"--python-version={python}", *(f"--platform={t}_{platform.machine()}" for t in tags)]
    _pip(
        ["download", "--dest", folder, "--only-binary=:all:", *target, *arguments],
        f"pip could not download the build's requirements for Python {python}",
    )


def _pip(arguments: Sequence[str | Path], failure: str) -> None:
    process.capture(
        [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", *arguments],
        failure=failure,
        fix="check the network and pip's settings",
        env=process.foreign_environment(SOURCE_DATE_EPOCH=str(packing.timestamp())),
    )
