"""Has pip find and unpack the sources that a requirement names, with the user's pip settings."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs

from opforge.base import files, process
from opforge.base.context import Context
from opforge.base.errors import BuildError, ConfigError
from opforge.base.locks import locked
from opforge.project.model import BUILD_FOLDER
from opforge.toolchain import environments, uv
from opforge.toolchain.environments import VirtualEnvironment
from opforge.toolchain.target import Target

_UNPACKED_BY_PIP = ("pip-req-build-*", "pip-download-*/*")
_REACHED_THE_BACKEND = "BackendUnavailable|metadata-generation-failed"


class Source(NamedTuple):
    root: Path
    """The project's folder."""
    workspace: Path
    """A locked folder in the user's cache, which is the same for each build of this project."""


@contextmanager
def fetched(requirement: str, target: Target, context: Context) -> Iterator[Source]:
    """A folder stays where it is. Anything else is unpacked afresh, at the same path as before."""
    local = checked(requirement)
    if os.path.isdir(local):
        root = Path(os.path.realpath(local))
        with _workspace(f"{root.name[:40]}-{files.fingerprint(root)}", context) as workspace:
            yield Source(root, workspace)
        return
    with _scratch(context) as scratch:
        wanted = os.path.abspath(local) if os.path.isfile(local) else requirement
        tree = download(wanted, target, scratch, context, "--no-binary=:all:")
        assert tree
        inner = parse_qs(requirement.partition("#")[2]).get("subdirectory", [""])[0]
        with _workspace(name := _name_of(tree / inner, local), context) as workspace:
            place = workspace / "source" / name
            if (objects := place / inner / BUILD_FOLDER).is_dir():
                os.renames(objects, tree / inner / BUILD_FOLDER)
            files.remove(place)
            os.renames(tree, place)
            yield Source(place / inner, workspace)


def is_extension(requirement: str, target: Target, context: Context) -> bool:
    """Whether pip has no wheel of it, and would compile it against some torch."""
    with _scratch(context) as scratch:
        tree = download(requirement, target, scratch, context)
        scripts = (tree / name for name in ("setup.py", "pyproject.toml")) if tree else ()
        signs = rb"cpp_extension|\[tool\.opforge"
        return any(re.search(signs, file.read_bytes()) for file in scripts if file.is_file())


def download(
    requirement: str, target: Target, scratch: Path, context: Context, *options: str
) -> Path | None:
    """Returns the unpacked sources, or None if pip has chosen a wheel.

    pip cannot stop before it asks the build backend for metadata, which takes a working toolchain.
    So it runs in an environment that has no backend, fails there, and leaves what it has unpacked.
    """
    empty, temporary = VirtualEnvironment(scratch / "environment"), scratch / "temporary"
    empty.create(sys.executable, context.environ)
    (empty.folder / "pip.conf").symlink_to(Path(target.python.executable).parents[1] / "pip.conf")
    temporary.mkdir()
    arguments = ["download", "--no-deps", "--no-clean", "--use-pep517", "--no-build-isolation"]
    arguments += [f"--python-version={target.python.version}", f"--dest={scratch}", *options]
    variables = uv.as_pip_variables(context.environ) | {"TMPDIR": str(temporary)}
    context.log.progress(f"fetching {requirement}")
    command = [*environments.pip_command(empty.python), *arguments, "--", requirement]
    result = process.attempt(command, env=process.for_other_python(context.environ, **variables))
    output = (result.stdout + result.stderr).strip().splitlines()
    if result.returncode == 0 or re.search(_REACHED_THE_BACKEND, result.stderr):
        found = (tree for pattern in _UNPACKED_BY_PIP for tree in temporary.glob(pattern))
        return next((tree for tree in found if any(tree.iterdir())), None)
    raise BuildError(
        f"pip could not fetch the sources of {requirement}",
        *output[-12:],
        fix="check the name, the network and pip's settings; "
        "if the project publishes only wheels, name its repository as git+URL",
    )


def checked(written: str) -> str:
    """Less its extras. A mistyped path must not be taken for the name of a stranger's package."""
    from packaging.requirements import InvalidRequirement, Requirement

    if os.path.isdir(requirement := re.sub(r"\[[\w,. -]*\]$", "", written)):
        return requirement
    if requirement.partition("#")[0].endswith(".whl"):
        raise ConfigError(f"{requirement} is built already", fix="install it with pip")
    if os.path.isfile(requirement) or re.match(r"[\w+]+://", requirement):
        return requirement
    try:
        if not Requirement(requirement).name.endswith((".tar.gz", ".zip")):
            return requirement
    except InvalidRequirement:
        pass
    raise ConfigError(
        f"{requirement!r:.200} is no folder, file, URL or requirement",
        fix="write it like ./folder, name.tar.gz, git+https://host/repository or 'name==1.0'",
    )


def _name_of(root: Path, requirement: str) -> str:
    if (root / "PKG-INFO").is_file():
        fields = BytesHeaderParser().parsebytes((root / "PKG-INFO").read_bytes())
        name = f"{fields['Name']}-{fields['Version']}"
    else:  # the last part of an address, less its revision
        path = re.split("[#?]", requirement)[0].rpartition("://")[2].partition("/")[2]
        name = os.path.basename(path.partition("@")[0].rstrip("/")).removesuffix(".git")
    return re.sub(r"[^\w.-]", "_", name).lstrip(".")[:80] or "project"


@contextmanager
def _workspace(name: str, context: Context) -> Iterator[Path]:
    with _scratch(context) as scratch:
        folder = (_cache(context) or scratch) / name
        with locked(folder / "lock", f"another build of {name}", context.log):
            yield folder


@contextmanager
def _scratch(context: Context) -> Iterator[Path]:
    """On the cache's file system, so that a rename moves what is in it."""
    with tempfile.TemporaryDirectory(prefix=".opforge-", dir=_cache(context)) as folder:
        yield Path(folder).resolve()


def _cache(context: Context) -> Path | None:
    if not files.is_writable(folder := files.user_cache(context.environ) / "sources"):
        return None
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()
