"""Fetches compilers, Pythons and wheels into the user's cache, for any platform."""

import fnmatch
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from opforge.base import defaults, files, process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.base.locks import locked
from opforge.base.log import some
from opforge.project import requirements
from opforge.toolchain.platforms.interface import Platform

COMPLETE = ".complete"
_CONDA_CLIENTS = ("micromamba", "mamba", "conda")


def folder(name: str, recipe: object, make: Callable[[Path], None], context: Context) -> Path:
    """The folder that `make` fills, made once for each `recipe`."""
    path = files.user_cache(context.environ) / "platforms" / f"{name}-{files.fingerprint(recipe)}"
    with locked_folder(path, name, make, context):
        return path


@contextmanager
def locked_folder(
    path: Path, name: str, make: Callable[[Path], None], context: Context
) -> Iterator[Path]:
    """Yields the folder, locked. It is made in place, as an environment records its own path."""
    with locked(lock_of(path), f"another opforge that uses {name}", context.log):
        if not (path / COMPLETE).exists():
            context.log.progress(f"making {name} in {path.parent}")
            files.remove(path)
            make(path)
            (path / COMPLETE).touch()
        yield path


def lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def conda_client(environ: Environ) -> str | None:
    return next((name for name in _CONDA_CLIENTS if process.which(name, environ)), None)


def install_from_conda(
    what: str,
    prefix: Path,
    packages: Sequence[str],
    environ: Environ,
    *options: str,
    program: str | None = None,
    other_fix: str = "",
) -> None:
    program = program or conda_client(environ)
    if program is None:
        raise ConfigError(
            f"{what} comes from conda-forge, but no client for it was found",
            f"looked on PATH for: {', '.join(_CONDA_CLIENTS)}",
            fix=", ".join(filter(None, ["install micromamba", other_fix])),
        )
    channel = ("--override-channels", "--channel", "conda-forge")
    process.capture(
        [program, "create", "--yes", "--quiet", "--prefix", prefix, *channel, *options, *packages],
        failure=f"{program} could not install {', '.join(packages)}",
        fix="check the network, and that conda-forge has these versions for this processor",
        # Else it solves for this machine's glibc, and the programs also run in manylinux images.
        env={"CONDA_OVERRIDE_GLIBC": defaults.table("manylinux")["glibc"], **environ},
    )


def python(platform: Platform, version: str, context: Context) -> Path:
    """The folder of that platform's Python."""
    packages = [f"python={version}", *platform.system_packages]

    def make(prefix: Path) -> None:
        what, option = f"Python for {platform.name}", f"--platform={platform.conda_name}"
        install_from_conda(what, prefix, packages, context.environ, option)

    return folder(f"python-{version}-{platform.name}", packages, make, context)


def pip(arguments: Sequence[str | Path], failure: str, environ: Environ) -> None:
    """Runs opforge's own pip, to fetch or build wheels."""
    process.capture(
        [*process.python_module("pip"), "--disable-pip-version-check", *arguments],
        failure=failure,
        fix="check the network and pip's settings, and that there are wheels for that platform",
        env=process.for_other_python(environ),
    )


def wheels(
    arguments: Sequence[str], platform: Platform, version: str, out: Path, environ: Environ
) -> None:
    """Downloads wheels for that platform and version of Python into `out`."""
    options = [f"--dest={out}", "--only-binary=:all:", f"--python-version={version}"]
    options += [f"--platform={tag}" for tag in platform.installable_tags]
    wanted = some([word for word in arguments if not word.startswith("-")], 3)
    failure = f"pip could not download {wanted} for {platform.name} and Python {version}"
    pip(["download", *options, *arguments], failure, environ)


def wheel_files(
    requirement: str, platform: Platform, version: str, patterns: Sequence[str], context: Context
) -> Path:
    """A folder with some files of a wheel for that platform, which are the same for each Python."""

    def make(destination: Path) -> None:
        with files.scratch_folder() as scratch:
            wheels(["--no-deps", requirement], platform, version, scratch, context.environ)
            with zipfile.ZipFile(next(scratch.glob("*.whl"))) as archive:
                names = archive.namelist()
                wanted = [name for pattern in patterns for name in fnmatch.filter(names, pattern)]
                destination.mkdir()
                archive.extractall(destination, wanted)

    name = f"{requirements.name_of(requirement)}-{platform.name}"
    return folder(name, (requirement, tuple(patterns)), make, context)
