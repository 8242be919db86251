import os
from types import SimpleNamespace

import pytest

from opforge.plan.abi import ATEN, STABLE
from opforge.plan.planning import default_jobs
from opforge.toolchain.resources import Resources, measure

GIB = 1 << 30


def machine(root, files):
    for name, text in {"proc/meminfo": f"MemAvailable: {64 << 20} kB\n", **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return measure(root)


@pytest.fixture(autouse=True)
def _many_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)))


def test_without_limits(tmp_path):
    files = {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000\n"}
    assert machine(tmp_path, files) == Resources(32, 64 * GIB)


def test_cgroup_v2_limits_of_a_parent_group(tmp_path):
    files = {
        "proc/self/cgroup": "0::/pod/job\n",
        "sys/fs/cgroup/pod/job/memory.max": "max\n",
        "sys/fs/cgroup/pod/cpu.max": "250000 100000\n",
        "sys/fs/cgroup/pod/memory.max": f"{8 * GIB}\n",
        "sys/fs/cgroup/pod/memory.current": f"{5 * GIB}\n",
        "sys/fs/cgroup/pod/memory.stat": f"anon 1\ninactive_file {2 * GIB}\n",
    }
    assert machine(tmp_path, files) == Resources(3, 5 * GIB)


def test_cgroup_v1_limits_seen_from_a_container(tmp_path):
    files = {
        "proc/self/cgroup": "4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{4 * GIB}\n",
        "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{GIB}\n",
    }
    assert machine(tmp_path, files) == Resources(4, 3 * GIB)


@pytest.mark.parametrize(
    ("free", "aten", "cuda", "jobs"),
    [
        (64, False, False, "16"),
        (8, False, False, "8"),
        (8, True, False, "4"),
        (8, False, True, "4"),
        (8, True, True, "2"),
        (0, False, False, "1"),
    ],
)
def test_memory_caps_the_job_count_under_sccache(free, aten, cuda, jobs):
    abi = ATEN if aten else STABLE
    toolchain = SimpleNamespace(resources=Resources(16, free * GIB), toolkit=cuda)
    for toolchain.cache_program, expected in (("/bin/sccache", jobs), (None, "16")):
        assert default_jobs(toolchain, abi).value == expected
