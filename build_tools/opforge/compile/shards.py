"""Orders a build's sources by their cost, and splits them into shares."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from opforge.launcher import memory
from opforge.launcher.settings import LaunchSettings

_GPU_SOURCES, _GPU_WEIGHT = (".cu", ".hip"), 10
_BYTES_OF_AN_EMPTY_FILE = 50_000  # its headers cost about as much as this much code


class Shard(NamedTuple):
    number: int
    """From 1."""
    among: int

    def share_of(self, sources: Iterable[str], root: Path) -> set[str]:
        """The same on every machine: from the heaviest on, each goes to the lightest share."""
        loads, own = [0] * self.among, set()
        for source in sorted({*sources}, key=lambda s: (-_weight(s), os.path.relpath(s, root))):
            lightest = loads.index(min(loads))
            loads[lightest] += _weight(source)
            own |= {source} if lightest == self.number - 1 else set()
        return own


def longest_first(source: str, settings: LaunchSettings) -> tuple[float, int]:
    """A key for sorting. A file that has not been timed yet goes before the others."""
    return -memory.last_cost(settings, source).get("seconds", math.inf), -_weight(source)


def _weight(source: str) -> int:
    """A guess at its cost that depends on the checkout alone."""
    size = os.path.getsize(source) if os.path.isfile(source) else 0
    return (size + _BYTES_OF_AN_EMPTY_FILE) * (_GPU_WEIGHT if source.endswith(_GPU_SOURCES) else 1)
