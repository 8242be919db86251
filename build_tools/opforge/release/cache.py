"""Folders in the user's cache that are slow to make: toolchains, wheel folders, environments."""

import fcntl
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opforge.base import files
from opforge.base.context import Context
from opforge.toolchain import downloads

_LAST_USE = ".last-use"
_ROOM_FOR_A_TORCH = 10 * 10**9  # a GPU build takes up to 7 GB, and a build in a container its own


def root(context: Context) -> Path:
    return files.user_cache(context.environ) / "release"


def folder(name: str, recipe: object, make: Callable[[Path], None], context: Context) -> Path:
    """The folder that `make` fills, made once for each `recipe`."""
    with downloads.locked_folder(_path(name, recipe, context), name, make, context) as path:
        return path


@contextmanager
def evictable_folder(
    name: str, recipe: object, make: Callable[[Path], None], context: Context
) -> Iterator[Path]:
    """Yields such a folder for a torch. After the block, it may be removed to make room."""
    _make_room(_path(name, recipe, context), context)
    with downloads.locked_folder(_path(name, recipe, context), name, make, context) as path:
        (path / _LAST_USE).touch()
        yield path


def download_variables(context: Context) -> dict[str, str]:
    """The variables for pip and uv. On a small disk, their caches would keep what was evicted."""
    is_small = shutil.disk_usage(root(context)).free < 2 * _ROOM_FOR_A_TORCH
    uncached = {"PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1"}
    return {**context.environ, **(uncached if is_small else {})}


def _make_room(wanted: Path, context: Context) -> None:
    if (wanted / downloads.COMPLETE).exists():
        return
    for marker in sorted(root(context).glob(f"*/{_LAST_USE}"), key=files.mtime):
        if shutil.disk_usage(root(context)).free >= _ROOM_FOR_A_TORCH:
            return
        with open(downloads.lock_of(marker.parent), "a") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            context.log.progress(f"removing {marker.parent}, since the disk is nearly full")
            files.remove(marker.with_name(downloads.COMPLETE))
            files.remove(marker.parent)


def _path(name: str, recipe: object, context: Context) -> Path:
    return root(context) / f"{name}-{files.fingerprint(recipe)}"
