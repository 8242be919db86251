"""What pip, uv or build is doing, and so which environment a wheel is meant for.

PEP 517 tells a backend neither, and build isolation hides that environment. So they are read from
the front end's process, which is the parent of this one.
"""

import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from opforge.base import process
from opforge.base.context import Environ
from opforge.project.flags import WORDS
from opforge.project.model import underscored
from opforge.toolchain.environments import uv_environment, uv_workspace

_ISOLATED = re.compile(r"/((pip|pdm)-build-env-|build-env-\w{8}(/|$)|builds-v\d+/)")  # build, uv
# Those that say where Python and its packages are. Isolation changes them.
_VARIABLES = ("PATH", "PYTHONPATH", "PYTHONNOUSERSITE", "VIRTUAL_ENV")
_UV_SYNCS = (
    *("sync", "run", "add", "remove", "lock", "upgrade"),
    *("export", "tree", "version", "check", "audit"),
)
# The options that may come before the command, and whose value may be spelled like one.
_NAME_A_PATH = ("--directory", "--project", "--cache-dir", "--config-file", "--python", "--log")


def is_isolated(folder: str) -> bool:
    """Whether it lies in an environment that a front end made for one build."""
    return bool(_ISOLATED.search(folder))


@dataclass(frozen=True)
class FrontEnd:
    command: list[str]
    folder: Path
    """Its working folder."""
    environ: Environ
    """The variables as the user set them."""
    process_folder: Path
    """In /proc."""

    @classmethod
    def of_parent_process(cls, root: Path, environ: Environ) -> "FrontEnd":
        parent = Path("/proc", str(os.getppid()))
        try:
            command = os.fsdecode((parent / "cmdline").read_bytes()).split("\0")
            lines = os.fsdecode((parent / "environ").read_bytes()).split("\0")
            folder = (parent / "cwd").readlink()
        except OSError:
            return cls([""], root, process.for_other_python(environ), parent)
        pairs = (line.partition("=") for line in lines)
        kept = {name: value for name, value in environ.items() if name not in _VARIABLES}
        original = {name: value for name, _, value in pairs if name in _VARIABLES}
        return cls(command, folder, kept | original, parent)

    def is_running(self) -> bool:
        return os.path.exists(self.process_folder / "cwd")

    def open_files(self) -> list[Path]:
        found = []
        for descriptor in self.process_folder.glob("fd/*"):
            with suppress(OSError):  # it was closed meanwhile
                found.append(descriptor.readlink())
        return found

    @property
    def is_uv(self) -> bool:
        return os.path.basename(self.command[0]) == "uv"

    @property
    def _uv_command(self) -> str | None:
        return self._first_of("pip", "build", "tool", *_UV_SYNCS) if self.is_uv else None

    @property
    def pip_command(self) -> str | None:
        is_real_pip = self.is_pip and not self.is_uv
        return self._first_of("install", "wheel", "download", "lock") if is_real_pip else None

    def _first_of(self, *commands: str) -> str | None:
        words = (word for before, word in pairwise(self.command) if before not in _NAME_A_PATH)
        return next((word for word in words if word in commands), None)

    def pip_setting(self, name: str) -> str:
        """An option of pip, from its command line, its variable or its files."""
        given = self._setting(f"PIP_{name.upper().replace('-', '_')}", f"--{name}")
        if given or (command := self.pip_command) is None:
            return given
        values = self._pip_configuration
        return values.get(f"{command}.{name}") or values.get(f"global.{name}", "")

    @cached_property
    def _pip_configuration(self) -> dict[str, str]:
        asking = [*self.command[: self.command.index(str(self.pip_command))], "config", "list"]
        listed = process.attempt(asking, env=self.environ, cwd=self.folder).stdout
        return dict(re.findall(r"(?m)^(\S+)='(.*)'$", listed))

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
        listed = self._values("--no-binary", "--no-binary-package")
        listed += [self.pip_setting("no-binary"), self.environ.get("UV_NO_BINARY_PACKAGE", "")]
        names = map(underscored, re.split(r"[\s,]+", " ".join(listed)))
        takes_none = "--no-binary" in self.command or self._is_on("UV_NO_BINARY")
        is_of_all = takes_none and self._uv_command in _UV_SYNCS
        return is_of_all or not {name, ":all:"}.isdisjoint(names)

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
        elif "--system" in self.command or self._is_on("UV_SYSTEM_PYTHON"):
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

    def _is_on(self, variable: str) -> bool:
        return WORDS.get(self.environ.get(variable, "").lower(), False)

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
