"""What a build adds for someone who watches: colour, and the time that a long compile has taken."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opforge.base.log import Logger
from opforge.compile.narration import Narrator

_LONG_SECONDS = 2


@contextmanager
def attending(build_dir: Path, narrator: Narrator, log: Logger) -> Iterator[dict[str, str]]:
    """Yields variables for the launcher. They change no command, and so make no step run."""
    colour = "-fdiagnostics-color=always" if log.colours_diagnostics else ""
    variables = {"OPFORGE_COLOUR_C": colour, "OPFORGE_COLOUR_CXX": colour}
    if not log.is_interactive:
        yield variables
        return
    # ninja tells only of the steps that have ended, so the launcher lists those that begin.
    started, is_over = build_dir / "started", threading.Event()
    started.write_bytes(b"")

    def show_the_longest() -> None:
        since: dict[str, float] = {}
        while not is_over.wait(0.5):
            now = time.monotonic()
            for output in os.fsdecode(started.read_bytes()).splitlines():
                since.setdefault(output, now)
            for output, begun in since.items():
                if now - begun < _LONG_SECONDS or narrator.still_running(output, now - begun):
                    break

    thread = threading.Thread(target=show_the_longest, daemon=True)
    thread.start()
    try:
        yield variables | {"OPFORGE_STARTED": str(started)}
    finally:
        is_over.set()
        thread.join()
