"""The cores and memory that this process may use, cgroup limits included."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Resources(NamedTuple):
    cores: int
    free_bytes: int


def usual_compile_bytes(*, uses_aten: bool, is_for_gpu: bool) -> int:
    """What to expect of a compile that has never been measured."""
    return (1 << 30) * (2 if uses_aten else 1) * (2 if is_for_gpu else 1)


def measure(root: Path = Path("/")) -> Resources:
    cores = [len(os.sched_getaffinity(0))]
    free = [_statistic(root / "proc/meminfo", "MemAvailable:") * 1024 or 1 << 60]
    for group in _control_groups(root):
        quota = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            cores.append(math.ceil(quota[0] / quota[1]))
        if limit := _numbers(group, "memory.max", "memory.limit_in_bytes"):
            used = sum(_numbers(group, "memory.current", "memory.usage_in_bytes"))
            reclaimable = _statistic(group / "memory.stat", "inactive_file")
            free.append(limit[0] - used + reclaimable)
    return Resources(min(cores), max(0, min(free)))


def _control_groups(root: Path) -> Iterator[Path]:
    """This process's groups and their ancestors, in cgroup v1 and v2."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or {"cpu", "memory"} & set(controllers.split(",")):
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / level


def _numbers(group: Path, *names: str) -> list[int]:
    """ "max" and "-1", which mean no limit, are left out."""
    return [int(word) for name in names for word in _read(group / name).split() if word.isdigit()]


def _statistic(file: Path, name: str) -> int:
    match = re.search(rf"^{name}\s+(\d+)", _read(file), re.MULTILINE)
    return int(match[1]) if match else 0


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
