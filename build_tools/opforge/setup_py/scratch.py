"""Keeps the folders that setuptools makes in a project from carrying anything into the next build.

setuptools builds where it always does. It would link and ship whatever an earlier build left there,
so each run starts without those folders, and takes away the ones that it has made.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from opforge.base import files
from opforge.project.model import Project

_USUAL = ("build/lib.*", "build/temp.*", "build/bdist.*", "build/scripts-3.*")
# The user's own stay in place, since an install may rely on them.
_METADATA = ("*.egg-info", "*/*.egg-info")
_ASIDE = ".opforge-aside"
_FORMAT = 2


class Scratch:
    def __init__(self, project: Project) -> None:
        self._root, self._file = project.root, project.state_root / "scratch.json"
        self._state = files.load_state(self._file, _FORMAT)

    def prepare(self, others: Iterable[str] = ()) -> None:
        """Sets the user's own aside: the usual ones, and `others` that this setup.py builds in."""
        self.restore()
        aside = sorted({*self._matching(_USUAL), *others})
        self._save(users=self._matching(_METADATA), aside=aside)
        for path in filter(os.path.lexists, aside):
            os.rename(path, _aside(path))

    def restore(self, used: Iterable[str] = (), by_products: Iterable[Path] = ()) -> list[str]:
        """Also removes the folders that were `used`, but for `by_products`. Returns what changed.

        A note outlasts a kill. If that is lost too, the names tell what was set aside.
        """
        hidden = (Path(path) for path in self._matching([f"build/.*{_ASIDE}"]))
        noted = self._state.get("aside", [])
        aside = {str(path.with_name(path.name[1 : -len(_ASIDE)])) for path in hidden}
        aside |= {path for path in noted if os.path.lexists(_aside(path))}
        made = {*aside, *used}
        if self._state:
            made |= {*self._matching([*_USUAL, *_METADATA])} - {*self._state["users"], *noted}
        kept = {path: path.read_bytes() for path in by_products}
        for path in sorted(made, reverse=True):
            files.remove(Path(path))
            if path in aside and os.path.lexists(_aside(path)):
                os.rename(_aside(path), path)
            with suppress(OSError):
                os.rmdir(os.path.dirname(path))
        for file, content in kept.items():
            files.write_if_changed(file, content)
        self._save()
        return [*made, *map(_aside, aside)]

    def _matching(self, patterns: Iterable[str]) -> list[str]:
        found = (path for pattern in patterns for path in self._root.glob(pattern))
        return [str(path) for path in found if path.is_dir()]

    def _save(self, **state: list[str]) -> None:
        self._state = state
        files.save_state(self._file, _FORMAT, state)


def _aside(path: str) -> str:
    return f"{os.path.dirname(path)}/.{os.path.basename(path)}{_ASIDE}"
