"""The Python, torch and platform that a build is for."""

import glob
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from opforge.base import defaults, files, process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.base.versions import release_of
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.toolchain.platforms.interface import Platform
from opforge.toolchain.platforms.linux import Linux


class Torch(NamedTuple):
    version: str
    build_versions: dict[str, str]
    """What `torch.version` says that it was built with."""
    folder: str
    prefix: str
    """Holds include/ and lib/."""
    cxx11_abi: bool
    cxx_standard: int
    openmp: str | None = None
    """The OpenMP runtime that this torch brings along."""

    @property
    def is_installed(self) -> bool:
        return bool(self.folder)


class Python(NamedTuple):
    executable: str
    version: str
    is_environment: bool
    include: str
    site_packages: str
    search_path: list[str]
    module_suffix: str
    abi_flags: str

    @property
    def has_limited_api(self) -> bool:
        """Whether it loads abi3 modules, which a free-threaded Python does not."""
        return "t" not in self.abi_flags

    @property
    def oldest_abi3(self) -> str:
        """The oldest Python that an abi3 module which is built for this one serves."""
        return min(str(defaults.table("python")["limited-api"]), self.version, key=release_of)


class Target(NamedTuple):
    python: Python
    torch: Torch
    platform: Platform
    origin: str
    """Why this one was chosen."""
    cross_tag: str | None = None
    """The wheel's platform tag, if the platform is not the host. `python` still runs here."""


def executable_of(python: str | Path, origin: str, environ: Environ) -> str:
    """The path of an interpreter, given its path, its name or its environment."""
    named = os.path.expanduser(python)
    executable = process.first_on_path(
        [f"{named}/bin/python" if os.path.isdir(named) else named], environ
    )
    if executable is None:
        raise ConfigError(
            f"there is no Python at {python} ({origin})",
            fix="give --python an interpreter or the folder of a virtual environment",
        )
    return executable


def find(python: str | Path, origin: str, environ: Environ, cache: ProbeCache) -> Target | None:
    """Describes this Python and its torch; None if it has no torch."""
    executable = executable_of(python, origin, environ)
    settings = [environ.get(name) for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE")]
    answer = cache.get(("python", executable, settings), lambda: _describe(executable, environ))
    return _target(answer, Torch(**answer["torch"]), origin) if answer["torch"] else None


def require(python: str | Path, origin: str, environ: Environ, cache: ProbeCache) -> Target:
    target = find(python, origin, environ, cache)
    if target is None:
        raise ConfigError(
            f"torch is not installed for {python} ({origin})",
            fix="install it there with `pip install torch`, or leave out --python",
        )
    return target


@contextmanager
def behind_link(target: Target, link: Path, environ: Environ) -> Iterator[Target]:
    """Yields the target as it looks through a link to its environment, if it works that way."""
    python = Path(target.python.executable)
    usual = python.with_name("python3")
    name = usual.name if usual.exists() and usual.samefile(python) else python.name
    files.remove(link)
    link.symlink_to(python.parents[1])
    try:
        found = find(
            link / python.parent.name / name,
            f"a link to {python.parents[1]}",
            environ,
            ProbeCache(),
        )
        yield (
            found if found and os.path.samefile(found.torch.folder, target.torch.folder) else target
        )
    finally:
        files.remove(link)


def not_yet_installed(executable: Path, origin: str, environ: Environ) -> Target:
    """A target that does not exist yet: this Python, and a torch of which nothing is known."""
    answer = _describe(sys.executable, environ).answer | {"executable": str(executable)}
    unknown = Torch("not installed", {}, folder="", prefix="", cxx11_abi=True, cxx_standard=17)
    return _target(answer, unknown, origin)


def _target(answer: dict[str, Any], torch: Torch, origin: str) -> Target:
    python = Python(*(answer[name] for name in Python._fields))
    return Target(python, torch, Linux(answer["platform"], answer["machine"]), origin)


def _describe(executable: str, environ: Environ) -> Findings:
    result = process.attempt(
        [executable, Path(__file__).with_name("describe_target.py")], env=environ
    )
    try:
        answer = dict(json.loads(result.stdout.splitlines()[-1]))
    except (ValueError, IndexError, TypeError):
        raise ConfigError(
            f"{executable} is no working Python, or its torch is damaged",
            *result.stderr.strip().splitlines()[-1:],
            fix="choose another with --python, or install torch again",
        ) from None
    if answer["executable"] != executable:
        # A shim such as pyenv's may pick another interpreter next time.
        return Findings(answer, None)
    looked_at = [
        executable,
        str(Path(executable).parent.parent / "pyvenv.cfg"),
        *answer["search_path"],
        *glob.glob(f"{glob.escape(answer['site_packages'])}/*.pth"),
    ]
    if answer["torch"]:
        looked_at.append(f"{answer['torch']['folder']}/version.py")
    return Findings(answer, looked_at)
