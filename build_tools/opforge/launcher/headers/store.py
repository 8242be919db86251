"""Keeps the precompiled headers of all projects, within a bound on their size."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from opforge.base import files
from opforge.inputs import state
from opforge.inputs.record import Record

SUFFIX = ".gch"

_MOST_BYTES = 3 << 30  # before the next one is added; GCC's take 0.5 to 0.8 GB each
_LEAST_FREE_BYTES = 4 << 30
_MOST_ENTRIES = 200
_RECORD = "record"
_TALLY = "compiles"
"""A byte for each compile that did without. It is also the lock of an entry."""


@contextmanager
def entry(
    store: Path, key: str, pays: Callable[[int], bool], make: Callable[[Path, Path], bool]
) -> Iterator[Path | None]:
    """Yield a header with its precompiled form beside it, safe from eviction; or None.

    `pays` is told how many compiles have done without. `make` writes the two files. It runs for
    one caller, and the others do without meanwhile. Once one of those has finished, reading the
    header again would take longer than the rest of `make`, so later callers wait.
    """
    header = store / key / "torch.h"
    compiled = header.with_name(header.name + SUFFIX)
    failed = header.with_name("failed")  # trying again would cost each file half a minute
    outrun = header.with_name("outrun")  # a whole compile has taken less time than its making
    is_maker = is_being_made = False
    with ExitStack() as in_use:
        with open(store / "lock", "a") as whole_store:
            fcntl.flock(whole_store, fcntl.LOCK_EX)
            header.parent.mkdir(exist_ok=True)
            os.utime(header.parent)
            tally = in_use.enter_context(open(header.with_name(_TALLY), "ab", buffering=0))
            if is_ready := _is_whole(header):
                is_ready = _try_lock(tally, fcntl.LOCK_SH)
            elif not failed.exists() and _try_lock(tally, fcntl.LOCK_EX):
                files.remove(outrun)
                tally.write(b".")
                is_maker = pays(tally.tell() - 1) and _make_room(store)
                fcntl.flock(tally, fcntl.LOCK_EX if is_maker else fcntl.LOCK_UN)
            else:
                is_being_made = not failed.exists()
        if is_maker:
            partial = compiled.with_suffix(files.PARTIAL_SUFFIX)
            if is_ready := make(header, partial):
                with open(partial, "rb") as written:
                    os.fsync(written.fileno())  # or a power cut could leave it full of zeros
                os.replace(partial, compiled)
                rows = (state.describe(state.STAMP, str(path)) for path in (header, compiled))
                Record("", rows).save(header.with_name(_RECORD))
            else:
                files.remove(partial)
                failed.touch()
            fcntl.flock(tally, fcntl.LOCK_SH)
        elif is_being_made and outrun.exists():
            fcntl.flock(tally, fcntl.LOCK_SH)
            is_ready = _is_whole(header)
        yield header if is_ready else None
        if is_being_made:
            with suppress(FileNotFoundError):  # the entry may have been dropped
                outrun.touch()


def _is_whole(header: Path) -> bool:
    record = Record.load(header.with_name(_RECORD))
    return record is not None and not state.Checker().changes(record.rows)


def _try_lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _make_room(store: Path) -> bool:
    """Drop the least recently used entries, unless a compiler is reading or writing them."""
    folders = sorted((path for path in store.iterdir() if path.is_dir()), key=os.path.getmtime)
    sizes = {folder: sum(map(os.path.getsize, folder.glob(f"*{SUFFIX}"))) for folder in folders}
    for folder in folders:
        if sum(sizes.values()) <= _MOST_BYTES and len(sizes) <= _MOST_ENTRIES:
            break
        with open(folder / _TALLY, "ab") as tally:
            if _try_lock(tally, fcntl.LOCK_EX):
                files.remove(folder)
                del sizes[folder]
    has_room = sum(sizes.values()) <= _MOST_BYTES
    return has_room and shutil.disk_usage(store).free >= _LEAST_FREE_BYTES
