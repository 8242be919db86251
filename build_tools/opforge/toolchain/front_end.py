"""What pip, uv or build is doing, and so which environment a wheel is meant for.

PEP 517 tells a backend neither, and build isolation hides that environment. So they are read from
the front end's process, which is the parent of this one.
"""

import os
import re
import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from opforge.base import process
from opforge.base.context import Environ
from opforge.project.model import underscored
from opforge.toolchain.environments import uv_environment, uv_workspace

_ISOLATED = re.compile(r"/((pip|pdm)-build-env-|build-env-\w{8}(/|$)|builds-v\d+/)")  # build, uv
# Those that say where Python and its packages are. Isolation changes them.
_VARIABLES = ("PATH", "PYTHONPATH", "PYTHONNOUSERSITE", "VIRTUAL_ENV")
_UV_SYNCS = ("sync", "run", "add", "remove", "lock", "export", "tree", "version")


def is_isolated(folder: str) -> bool:
    """Whether it lies in an environment that a front end made for one build."""
    return bool(_ISOLATED.search(folder))


class FrontEnd(NamedTuple):
    command: list[str]
    folder: Path
    """Its working folder."""
    environ: Environ
    """The variables as the user set them."""

    @classmethod
    def of_parent_process(cls, root: Path, environ: Environ) -> "FrontEnd":
        parent = Path("/proc", str(os.getppid()))
        try:
            command = os.fsdecode((parent / "cmdline").read_bytes()).split("\0")
            lines = os.fsdecode((parent / "environ").read_bytes()).split("\0")
            folder = (parent / "cwd").readlink()
        except OSError:
            return cls([""], root, process.for_other_python(environ))
        pairs = (line.partition("=") for line in lines)
        kept = {name: value for name, value in environ.items() if name not in _VARIABLES}
        return cls(command, folder, kept | {n: value for n, _, value in pairs if n in _VARIABLES})

    @property
    def is_uv(self) -> bool:
        return os.path.basename(self.command[0]) == "uv"

    @property
    def _uv_command(self) -> str | None:
        known = (word for word in self.command if word in ("pip", "build", "tool", *_UV_SYNCS))
        return next(known, None) if self.is_uv else None

    @property
    def _synced_project(self) -> Path | None:
        """The one that `uv sync` and its kin work on. It may merely depend on ours."""
        if self._uv_command not in _UV_SYNCS:
            return None
        named = self._setting("UV_PROJECT", "--project")
        start = Path(os.path.normpath(self.folder / named))
        return next((f for f in (start, *start.parents) if (f / "pyproject.toml").is_file()), start)

    @property
    def syncs(self) -> bool:
        """Whether uv.lock, and not the present environment, says which torch will be there."""
        keeps_torch = "torch" in self._values("--no-install-package")
        keeps_torch |= "--only-install-project" in self.command
        return self._synced_project is not None and not keeps_torch

    @property
    def is_pip(self) -> bool:
        """pip, or uv when it likewise adds to one environment and leaves the rest of it."""
        if self.is_uv:
            return self._uv_command in ("pip", *_UV_SYNCS) and not self.syncs
        names = map(os.path.basename, self.command[:5])
        return any(re.fullmatch(r"(-m)?pip[\d.]*|__pip-runner__\.py", name) for name in names)

    def refuses_wheels_of(self, name: str) -> bool:
        """Whether the user asked for this package, as sdists spell it, to be built from source."""
        variables = ("PIP_NO_BINARY", "UV_NO_BINARY_PACKAGE")
        listed = self._values("--no-binary", "--no-binary-package")
        listed += [self.environ.get(variable, "") for variable in variables]
        names = map(underscored, re.split(r"[\s,]+", " ".join(listed)))
        takes_no_name = self._uv_command in _UV_SYNCS and "--no-binary" in self.command
        return takes_no_name or not {name, ":all:"}.isdisjoint(names)

    def lock_file(self, root: Path) -> Path | None:
        """The uv.lock that says which torch to build for, if uv has written it."""
        if not (self.syncs or self._uv_command == "build"):
            return None
        return uv_workspace(self._synced_project or root) / "uv.lock"

    def pythons(self, root: Path) -> list[str]:
        """The interpreters that the user may mean the wheel for, the likeliest first."""
        environ, base = self.environ, getattr(sys, "_base_executable", sys.executable)
        active = [environ.get("VIRTUAL_ENV"), environ.get("CONDA_PREFIX")]
        nearby = [str(folder / ".venv") for folder in (self.folder, *self.folder.parents)]
        if not self.is_uv:
            is_python = os.path.basename(self.command[0]).startswith("python")
            places = [self.command[0] if is_python else None, *active, str(root / ".venv")]
        elif (synced := self._synced_project) and "--active" not in self.command:
            places = [str(uv_environment(synced, environ))]
        elif "--system" in self.command or environ.get("UV_SYSTEM_PYTHON") in ("1", "true"):
            places = [self._python_option(), base]
        else:
            # uv takes conda's base environment for a system Python, and prefers a .venv to it.
            is_base = environ.get("CONDA_DEFAULT_ENV") in ("base", "root")
            places = [self._python_option(), *active[: 1 if is_base else 2], *nearby, base]
        found = [python for place in places if place and (python := self._interpreter(place))]
        found = [python for python in dict.fromkeys(found) if not is_isolated(python)]
        return found[:1] if self.is_pip else found

    def _python_option(self) -> str | None:
        """uv's `--python`, if it is a path. A mere version leaves uv's usual search in force."""
        given = self._setting("UV_PYTHON", "--python", "-p")
        return None if re.fullmatch(r"(c?python)?[-@=<>~!,.\dt]*", given) else given

    def _setting(self, variable: str, *options: str) -> str:
        return next(iter(self._values(*options)), self.environ.get(variable, ""))

    def _values(self, *options: str) -> list[str]:
        words = [part for word in self.command for part in word.split("=", 1)]
        return [value for word, value in pairwise(words) if word in options]

    def _interpreter(self, place: str) -> str | None:
        path = self.folder / place
        if (path / "bin/python").exists():
            return os.path.abspath(path / "bin/python")
        return process.first_on_path([str(path) if "/" in place else place], self.environ)
