"""Times calls against each other, on a machine that may be doing other work too."""

import ctypes
import platform
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

import normkernels

SAMPLE_SECONDS = 0.001
RACE_SECONDS = 0.25
LEAST_ROUNDS = 5
WARM_UP_CALLS = 12
WARM_UP_SECONDS = 0.03
HEAP_BYTES = 3 << 29


@dataclass(frozen=True)
class Race:
    seconds: dict[str, float]
    """The best time of each call."""
    disturbed: bool
    """Whether one of those times includes a wait for a core that another process held."""


@dataclass(frozen=True)
class Enabled:
    """A call to time under `normkernels.enable()`. The switch itself is not timed."""

    call: Callable[[], object]


Contender = Callable[[], object] | Enabled


def keep_freed_memory() -> None:
    """Has glibc reuse its pages, or the page faults of fresh outputs would hide the kernels."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, -1)
    torch.ones(HEAP_BYTES, dtype=torch.uint8)  # the heap grows for some calls before it settles


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.machine()
    return f"{processor}, kernels at {normkernels.build_info()['isa']}, torch {torch.__version__}"


def _seconds_waited() -> float:
    """How long this process's threads have been ready to run, but without a core."""
    files = Path("/proc/self/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[1]) for file in files) / 1e9


def _warm_up(call: Callable[[], object]) -> None:
    """After other work, glibc takes about ten calls to settle on an output that is in the cache."""
    end = time.perf_counter() + WARM_UP_SECONDS
    for _ in range(WARM_UP_CALLS):
        call()
        if time.perf_counter() > end:
            return


def _sample(call: Contender, repeats: int) -> tuple[float, bool]:
    if isinstance(call, Enabled):
        with normkernels.enable():
            return _sample(call.call, repeats)
    if repeats > 1:
        _warm_up(call)
    # On one thread, processor time is the elapsed time less the turns of other processes.
    alone = torch.get_num_threads() == 1
    clock = time.thread_time if alone else time.perf_counter
    waited = 0.0 if alone else _seconds_waited()
    start = clock()
    for _ in range(repeats):
        call()
    elapsed = clock() - start
    return elapsed / repeats, not alone and _seconds_waited() - waited > 0.05 * elapsed


def race(calls: Mapping[str, Contender], seconds: float = RACE_SECONDS) -> Race:
    """Runs the calls in turns, so that all meet the same conditions."""
    repeats = {}
    for name, call in calls.items():
        _sample(call, 1)
        once, _ = _sample(call, 1)
        if once < SAMPLE_SECONDS:
            once, _ = _sample(call, 8)  # a quick call's first time is mostly cache misses
        repeats[name] = 1 if once > 10 * SAMPLE_SECONDS else 2 + int(SAMPLE_SECONDS / once)
    samples: dict[str, list[tuple[float, bool]]] = {name: [] for name in calls}
    end, rounds = time.perf_counter() + seconds, 0
    while rounds < LEAST_ROUNDS or time.perf_counter() < end:
        # No call always follows the same other, whose leftovers in the cache might favour it.
        for name in reversed(list(calls)) if rounds % 2 else calls:
            samples[name].append(_sample(calls[name], repeats[name]))
        rounds += 1
    best = {name: min(times) for name, times in samples.items()}
    return Race(
        {name: elapsed for name, (elapsed, _) in best.items()},
        any(disturbed for _, disturbed in best.values()),
    )
