"""What goes on around the launchers of a build: colour, progress, and the count of cache hits."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from opforge.base.context import Context
from opforge.compile.narration import Narrator
from opforge.compile.timeline import Timeline
from opforge.launcher import caches
from opforge.launcher.settings import COLOUR, STARTED
from opforge.plan.model import BuildPlan

_LONG_SECONDS = 2


@contextmanager
def attended(
    plan: BuildPlan, narrator: Narrator, timeline: Timeline, context: Context
) -> Iterator[dict[str, str]]:
    """Yields variables for the launcher. Only sccache's counts are added: ccache's are recorded."""
    toolkit, cache = plan.toolchain.toolkit, plan.toolchain.cache_program or ""
    variables = {**toolkit.accelerator.compiler_variables} if toolkit else {}
    variables[COLOUR] = "1" * context.log.colours_diagnostics
    before = caches.sccache_totals(cache, context.environ)
    with ExitStack() as stack:
        if context.log.is_interactive:
            variables[STARTED] = str(plan.build_dir / "started")
            stack.enter_context(_showing_the_longest(Path(variables[STARTED]), narrator))
        yield variables
    timeline.cache.update(caches.sccache_totals(cache, context.environ) - before)


@contextmanager
def _showing_the_longest(started: Path, narrator: Narrator) -> Iterator[None]:
    """ninja tells only of the steps that have ended, so the launcher lists those that begin."""
    started.write_bytes(b"")
    is_over = threading.Event()

    def show() -> None:
        since: dict[str, float] = {}
        while not is_over.wait(0.5):
            now = time.monotonic()
            for output in os.fsdecode(started.read_bytes()).splitlines():
                since.setdefault(output, now)
            for output, begun in since.items():
                if now - begun < _LONG_SECONDS or narrator.still_running(output, now - begun):
                    break

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
