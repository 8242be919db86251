"""Folders in the user's cache that are slow to make: toolchains, wheel folders, environments."""

from collections.abc import Callable
from pathlib import Path

from opforge.base import files
from opforge.base.context import Context
from opforge.base.locks import locked


def root(context: Context) -> Path:
    return files.user_cache(context.environ) / "release"


def folder(name: str, recipe: object, make: Callable[[Path], None], context: Context) -> Path:
    """The folder that `make` fills, made once for each `recipe`.

    It is made in place, as environments record their own path; a marker tells that it is whole.
    """
    path = root(context) / f"{name}-{files.fingerprint(recipe)}"
    marker, lock = path / ".complete", path.with_name(f".{path.name}.lock")
    with locked(lock, f"another release to make {name}", context.log):
        if not marker.exists():
            context.log.progress(f"making {name} in {path.parent}")
            files.remove(path)
            make(path)
            marker.touch()
    return path
