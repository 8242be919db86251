"""The Python and torch that a build is for."""

import glob
import json
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from opforge.base import process
from opforge.base.errors import ConfigError
from opforge.base.probe_cache import Findings, ProbeCache


class Torch(NamedTuple):
    version: str
    cuda: str | None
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
    platform: str


class Target(NamedTuple):
    python: Python
    torch: Torch
    origin: str
    """Why this one was chosen."""


def find(
    python: str | Path, origin: str, cache: ProbeCache, env: Mapping[str, str] = os.environ
) -> Target | None:
    """`python` is an interpreter's path or name, or an environment. None if it has no torch."""
    named = os.path.expanduser(python)
    found = shutil.which(f"{named}/bin/python" if os.path.isdir(named) else named)
    if found is None:
        raise ConfigError(
            f"there is no Python at {python} ({origin})",
            fix="give --python an interpreter or the folder of a virtual environment",
        )
    executable = os.path.abspath(found)
    settings = [env.get(name) for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE")]
    answer = dict(cache.get(("python", executable, settings), lambda: _describe(executable, env)))
    torch = answer.pop("torch")
    return Target(Python(**answer), Torch(**torch), origin) if torch else None


def require(python: str | Path, origin: str, cache: ProbeCache) -> Target:
    target = find(python, origin, cache)
    if target is None:
        raise ConfigError(
            f"torch is not installed for {python} ({origin})",
            fix="install it there with `pip install torch`, or leave out --python",
        )
    return target


def foresee(executable: Path, origin: str) -> Target:
    """A target that does not exist yet: this Python, and a torch of which nothing is known."""
    answer, _ = _describe(sys.executable, os.environ)
    del answer["torch"]
    answer["executable"] = str(executable)
    unknown = Torch("not installed", None, folder="", prefix="", cxx11_abi=True, cxx_standard=17)
    return Target(Python(**answer), unknown, origin)


def _describe(executable: str, env: Mapping[str, str]) -> Findings:
    result = process.attempt([executable, Path(__file__).with_name("describe_target.py")], env=env)
    try:
        answer = dict(json.loads(result.stdout.splitlines()[-1]))
    except (ValueError, IndexError, TypeError):
        raise ConfigError(
            f"{executable} is no working Python, or its torch is damaged",
            *result.stderr.strip().splitlines()[-1:],
            fix="choose another with --python, or install torch again",
        ) from None
    if answer["executable"] != executable:
        return answer, None  # a shim such as pyenv's may pick another interpreter next time
    looked_at = [
        executable,
        str(Path(executable).parent.parent / "pyvenv.cfg"),
        *answer["search_path"],
        *glob.glob(f"{glob.escape(answer['site_packages'])}/*.pth"),
    ]
    if answer["torch"]:
        looked_at.append(f"{answer['torch']['folder']}/version.py")
    return answer, looked_at
