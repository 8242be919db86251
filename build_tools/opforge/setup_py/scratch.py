"""Keeps the folders that setuptools makes in a project from carrying anything into the next build.

setuptools builds in `build/` as it always does. It would ship whatever an earlier build left there,
so each run starts without those folders, and takes away the ones that it has made.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from opforge.base import files
from opforge.project.model import Project

_SHIPPED = ("build/lib.*", "build/bdist.*", "build/scripts-*")
_OTHERS = ("build/lib", "build/temp.*", "*.egg-info", "*/*.egg-info")
_ASIDE = ".opforge-aside"
_FORMAT = 1


class Scratch:
    def __init__(self, project: Project) -> None:
        self._root, self._file = project.root, project.state_root / "scratch.json"
        self._state = files.load_state(self._file, _FORMAT)

    @property
    def kept(self) -> list[Path]:
        """The temporary folders that stay, for a build system which setup.py runs in them."""
        return [self._root / name for name in self._state.get("kept", ())]

    def prepare(self) -> None:
        """The user's own folders are set aside meanwhile. A note of that outlasts a kill."""
        self.restore(keeps_temporary=True)
        users = [name for name in self._matching(_OTHERS) if self._root / name not in self.kept]
        aside = self._matching(_SHIPPED)
        self._save(users=users, aside=aside, kept=self._state.get("kept", []))
        for name in aside:
            files.remove(self._aside(name))
            os.rename(self._root / name, self._aside(name))

    def restore(self, *, keeps_temporary: bool) -> list[str]:
        """Returns the paths that it has changed."""
        if "users" not in self._state:
            return []
        aside = [name for name in self._state["aside"] if os.path.lexists(self._aside(name))]
        users = {*self._state["users"], *self._state["aside"]} - {*aside}
        made = [name for name in self._matching([*_SHIPPED, *_OTHERS]) if name not in users]
        kept = [name for name in made if keeps_temporary and name.startswith("build/temp.")]
        for name in {*made} - {*kept}:
            files.remove(self._root / name)
        for name in aside:
            os.rename(self._aside(name), self._root / name)
        with suppress(OSError):
            (self._root / "build").rmdir()
        self._save(kept=kept)
        paths = [*(self._root / name for name in (*made, *aside)), *map(self._aside, aside)]
        return [*map(str, paths)]

    def _matching(self, patterns: Iterable[str]) -> list[str]:
        found = (path for pattern in patterns for path in self._root.glob(pattern))
        return [str(path.relative_to(self._root)) for path in found if path.is_dir()]

    def _aside(self, name: str) -> Path:
        return self._root / "build" / f".{os.path.basename(name)}{_ASIDE}"

    def _save(self, **state: list[str]) -> None:
        self._state = state
        files.save_state(self._file, _FORMAT, state)
