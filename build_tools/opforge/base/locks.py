"""Makes processes take turns."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opforge.base.log import Logger


@contextmanager
def locked(path: Path, waiting_for: str, log: Logger) -> Iterator[None]:
    """Hold an exclusive lock, which the kernel releases when this process dies.

    This is `flock` itself because importing filelock takes as long as a whole no-op rebuild.
    """
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.say(f"waiting for {waiting_for}")
                fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink:  # zero if `clean` removed it while we waited
                yield
                return
