"""Builds eight of flash-attn's kernels under a memory limit, in shards, and for more targets.

It needs nvcc, ccache, redis-server, sccache 0.9 or newer, and the right to make a memory cgroup.
"""

import argparse
import itertools
import os
import re
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from timing import best_of, measure, seconds, table

TESTS = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(TESTS), str(TESTS.parent / "build_tools")]

import real_projects  # noqa: E402
from harness import members, opforge_command, run  # noqa: E402
from integration.rebuilds.support import free_port, only_sccache, serving  # noqa: E402

SHARDS = 4
# The options are those of its own setup.py, with the switches that it offers for a quicker build.
SETUP_PY = """
import glob, os
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
kernels = sorted(glob.glob("csrc/flash_attn/src/flash_fwd_hdim[36][24]_*.cu"))
nvcc = ["-O3", "--expt-relaxed-constexpr", "--expt-extended-lambda", "--use_fast_math", "-w"]
nvcc += [f"-U__CUDA_NO_{n}__" for n in "HALF_OPERATORS HALF_CONVERSIONS HALF2_OPERATORS".split()]
nvcc += ["-U__CUDA_NO_BFLOAT16_CONVERSIONS__"]
nvcc += [f"-DFLASHATTENTION_DISABLE_{n}" for n in "DROPOUT ALIBI SOFTCAP LOCAL UNEVEN_K".split()]
folders = [os.path.abspath(f"csrc/{n}") for n in ("flash_attn/src", "cutlass/include")]
options = {"extra_compile_args": {"cxx": [], "nvcc": nvcc}, "include_dirs": folders}
setup(
    name="kernels", version="1", packages=[], cmdclass={"build_ext": BuildExtension},
    ext_modules=[CUDAExtension("kernels", ["module.cpp", *kernels], **options)],
)
"""
MODULE = """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kernels"};
PyMODINIT_FUNC PyInit_kernels() { return PyModuleDef_Init(&definition); }
"""


class Builds:
    """Each build has a fresh checkout, all at one path, since nvcc hashes that into names."""

    def __init__(self, scratch, python):
        self.scratch, self.python, self._numbers = scratch, python, itertools.count()
        whole = real_projects.unpack_from_index("flash-attn==2.8.3.post2", scratch / "sdist")
        for folder in ("csrc/flash_attn/src", "csrc/cutlass/include"):
            shutil.copytree(whole / folder, scratch / "template" / folder)
        (scratch / "template/setup.py").write_text(SETUP_PY)
        (scratch / "template/module.cpp").write_text(MODULE)

    def checkout(self):
        for used in ("checkout", "cache/opforge/projects"):
            shutil.rmtree(self.scratch / used, ignore_errors=True)
        return shutil.copytree(self.scratch / "template", self.scratch / "checkout")

    def own(self):
        """A command, and how to run it."""
        variables = real_projects.with_nvidias_headers(self.python)
        variables["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        variables |= {"TORCH_NO_COMPILER_WRAPPER": 1, "MAX_JOBS": 2, "TORCH_CUDA_ARCH_LIST": "8.0"}
        return [self.python, "setup.py", "bdist_wheel"], {"cwd": self.checkout(), **variables}

    def ours(self, *arguments, before=(), python=None, cache=None, **variables):
        root, cache = self.checkout(), cache or self.scratch / f"ccache{next(self._numbers)}"
        command = opforge_command("wheel", "--python", python or self.python, *arguments)
        usual = {"TORCH_CUDA_ARCH_LIST": "8.0", "CCACHE_DIR": cache}
        usual["XDG_CACHE_HOME"] = self.scratch / "cache"
        sample = measure(*before, *command, cwd=root, **usual | variables)
        print(f"{seconds(sample.wall)}: {sample.output.splitlines()[-1]}", flush=True)
        return sample, libraries(root)


def libraries(root):
    files = (item for wheel in root.glob("wheels/*/*.whl") for item in members(wheel).items())
    return {name: data for name, data in files if name.endswith(".so")}


def misses(sample):
    return int(re.search(r"(\d+) miss", sample.output)[1])


@contextmanager
def limited_to(megabytes):
    """Yields the words that run a command in a new cgroup below this process's own."""
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    is_v1 = "memory" in groups
    own = f"/sys/fs/cgroup/memory{groups['memory']}" if is_v1 else f"/sys/fs/cgroup{groups['']}"
    (group := Path(own, f"benchmark-{os.getpid()}")).mkdir()
    try:
        (group / ("memory.limit_in_bytes" if is_v1 else "memory.max")).write_text(f"{megabytes}M")
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        group.rmdir()


def with_ample_memory(builds):
    def own():
        command, how = builds.own()
        sample = measure(*command, **how)
        print(f"{seconds(sample.wall)}: its own build", flush=True)
        return sample

    ours, theirs = best_of(2, {"ours": lambda: builds.ours()[0], "own": own}).values()
    yield "Ample memory", seconds(ours.wall), f"{ours.wall / theirs.wall:.2f} of its own build"


def under_a_limit(builds, whole):
    limit = round(1.6 * whole.compiler_mb)
    with limited_to(limit) as entering:
        command, how = builds.own()
        own = run(*entering, *command, expect=None, **how)
        assert re.search("Killed|signal 9", own.output), own.output
        ours, _ = builds.ours(before=entering)
    said = f"its own build is killed; one compiler takes {whole.compiler_mb:.0f} MB"
    yield f"A limit of {limit} MB", seconds(ours.wall), said


def in_shards(builds, whole, single):
    port = free_port()
    with serving(port, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""):
        shared = {"CCACHE_REMOTE_STORAGE": f"redis://127.0.0.1:{port}"}
        shares = [builds.ours("--shard", f"{k + 1}/{SHARDS}", **shared)[0] for k in range(SHARDS)]
        last, linked = builds.ours(**shared)
    assert single
    assert (misses(last), linked) == (0, single)
    longest = max(share.wall for share in shares)
    yield f"The longest of {SHARDS} shards", seconds(longest), f"{longest / whole.wall:.0%}"
    yield "The last build", seconds(last.wall), "no miss, and the same library"


def for_one_more_architecture(builds):
    def timed(*lists):
        with only_sccache(builds.scratch / lists[0]) as env:
            return [builds.ours(TORCH_CUDA_ARCH_LIST=n, USE_CCACHE=1, **env)[0].wall for n in lists]

    (_, added), (alone,) = timed("8.0", "8.0;9.0"), timed("9.0")
    yield "One more architecture, with sccache", seconds(added), f"{added / alone:.2f} of it alone"


def main():
    parts = ("limit", "ample", "shards", "architecture")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda-python", required=True, help="an interpreter with a CUDA torch")
    parser.add_argument("--other-python", help="another release of Python, with the same torch")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory(prefix="opforge-bench-") as scratch:
        builds, cache = Builds(Path(scratch), arguments.cuda_python), Path(scratch, "ccache")
        if {"limit", "shards"} & {*arguments.only}:
            whole, single = builds.ours(cache=cache)
            if arguments.other_python:
                wall = builds.ours(python=arguments.other_python, cache=cache)[0].wall
                rows.append(("A second Python", seconds(wall), f"{wall / whole.wall:.0%}"))
        if "shards" in arguments.only:
            rows += in_shards(builds, whole, single)
        if "limit" in arguments.only:
            rows += under_a_limit(builds, whole)
        if "ample" in arguments.only:
            rows += with_ample_memory(builds)
        if "architecture" in arguments.only:
            rows += for_one_more_architecture(builds)
    print(table(("Case", "opforge", "Compared"), rows))


if __name__ == "__main__":
    main()
