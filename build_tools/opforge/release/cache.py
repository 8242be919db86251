"""Folders in the user's cache that are slow to make: toolchains, wheel folders, environments."""

from collections.abc import Callable
from pathlib import Path

from opforge.base import files, log


def root() -> Path:
    return files.user_cache() / "release"


def folder(name: str, recipe: object, make: Callable[[Path], None]) -> Path:
    """The folder that `make` fills, made once for each `recipe`.

    It is made in place, as environments record their own path; a marker tells that it is whole.
    """
    path = root() / f"{name}-{files.fingerprint(recipe)}"
    marker = path / ".complete"
    with files.locked(path.with_name(f".{path.name}.lock"), f"another release to make {name}"):
        if not marker.exists():
            log.progress(f"making {name} in {root()}")
            files.remove(path)
            make(path)
            marker.touch()
    return path
