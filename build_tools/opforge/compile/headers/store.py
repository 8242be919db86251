"""Keeps the precompiled headers of all projects, within a bound on their size."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from opforge.base import files

SUFFIX = ".gch"

_MOST_BYTES = 3 << 30  # before the next one is added; GCC's take 0.5 to 0.8 GB each
_LEAST_FREE_BYTES = 4 << 30


@contextmanager
def entry(
    store: Path, key: str, pays: Callable[[int], bool], make: Callable[[Path, Path], bool]
) -> Iterator[Path | None]:
    """Yield a header with its precompiled form beside it, safe from eviction; or None.

    `pays` is told how many compiles have done without. `make` writes the two files. It runs
    for one caller, and the others wait for it.
    """
    header = store / key / "torch.h"
    compiled = header.with_name(header.name + SUFFIX)
    with ExitStack() as in_use:
        with open(store / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            failed = header.with_name("failed")  # trying again would cost each file a minute
            is_wanted = not compiled.exists() and not failed.exists()
            if is_wanted and pays(_count_compile(header.parent)) and _make_room(store):
                header.parent.mkdir(exist_ok=True)
                partial = compiled.with_suffix(files.PARTIAL_SUFFIX)
                if make(header, partial):
                    os.replace(partial, compiled)
                else:
                    files.remove(partial)
                    failed.touch()
            is_ready = compiled.exists() and header.exists()
            if is_ready:
                fcntl.flock(in_use.enter_context(open(compiled, "rb")), fcntl.LOCK_SH)
                os.utime(header.parent)
        yield header if is_ready else None


def _count_compile(folder: Path) -> int:
    """Returns the number of those before it."""
    folder.mkdir(exist_ok=True)
    with open(folder / "compiles", "ab") as tally:
        tally.write(b".")
        return tally.tell() - 1


def _make_room(store: Path) -> bool:
    """Drop the least recently used entries, unless a compiler is reading them."""
    folders = sorted((path for path in store.iterdir() if path.is_dir()), key=os.path.getmtime)
    sizes = {folder: sum(map(os.path.getsize, folder.iterdir())) for folder in folders}
    for folder in folders:
        if sum(sizes.values()) <= _MOST_BYTES:
            break
        with suppress(BlockingIOError), ExitStack() as held:
            for compiled in folder.glob(f"*{SUFFIX}"):
                file = held.enter_context(open(compiled, "rb"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            files.remove(folder)
            del sizes[folder]
    has_room = sum(sizes.values()) <= _MOST_BYTES
    return has_room and shutil.disk_usage(store).free >= _LEAST_FREE_BYTES
