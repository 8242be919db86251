"""What nvcc makes of the CUDA kernels, read back from a library that opforge built."""

import ctypes.util
import re
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import REPOSITORY, need, run

pytestmark = pytest.mark.long

CSRC = REPOSITORY / "extension" / "csrc"
LAUNCH_ONE = """
#include <cstdio>
#include <exception>
#include "kernels/cuda.h"
extern "C" __attribute__((visibility("default"))) void launch_one() {
  normkernels::RowForward problem{};
  problem.rows = problem.cols = 1;
  try {
    normkernels::cuda::run(problem, {});
  } catch (const std::exception& error) {
    std::puts(error.what());
  }
}
"""


@dataclass
class Library:
    path: Path
    archs: list[str]
    cuobjdump: str

    def dump(self, option):
        return run(self.cuobjdump, option, self.path).stdout

    def ptx_by_kernel(self):
        bodies = [entry.split("(", 1) for entry in self.dump("-ptx").split(".entry ")[1:]]
        names = run("c++filt", *(name for name, _ in bodies)).stdout.splitlines()
        return {
            re.search(r"\w+_kernel(<.*>)?(?=\()", name)[0].replace("normkernels::cuda::", ""): body
            for name, (_, body) in zip(names, bodies, strict=True)
        }


def find_cuobjdump():
    packaged = Path(sysconfig.get_path("platlib")).glob("nvidia/*/bin/cuobjdump")
    if found := next(packaged, None):
        return str(found)
    need("cuobjdump")
    return "cuobjdump"


@pytest.fixture(
    scope="module",
    params=[
        "7.5 9.0+PTX",
        pytest.param("7.5 8.0 8.6 8.9 9.0 10.0 12.0+PTX", marks=pytest.mark.slow),
    ],
)
def library(request, copy_project):
    need("nvcc", "c++filt")
    cuobjdump = find_cuobjdump()
    project = copy_project("demo")
    for folder in "cuda", "kernels":
        shutil.copytree(CSRC / folder, project.root / "csrc" / folder)
    project.write("launch_one.cpp", LAUNCH_ONE)
    sources = ["csrc/cuda/*.cu", "launch_one.cpp"]
    project.configure(
        "libraries", "demo._C_cuda", when="USE_CUDA", sources=sources, include_dirs=["csrc"]
    )
    project.rebuild(USE_CUDA=1, TORCH_CUDA_ARCH_LIST=request.param)
    archs = request.param.replace("+PTX", "").replace(".", "").split()
    return Library(project.root / "src/demo/_C_cuda.so", archs, cuobjdump)


def test_each_requested_architecture_is_in_the_binary(library):
    assert set(re.findall(r"sm_(\d+)\.cubin", library.dump("--list-elf"))) == set(library.archs)
    assert set(re.findall(r"sm_(\d+)\.ptx", library.dump("--list-ptx"))) == {library.archs[-1]}


def test_no_kernel_spills_or_crowds_shared_memory(library):
    pattern = r"Function (\w+):\s+REG:\d+ STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)"
    usage = re.findall(pattern, library.dump("--dump-resource-usage"))
    assert len(usage) == len(library.ptx_by_kernel()) * len(library.archs) > 0
    # ptxas puts spilled registers, and arrays that it cannot keep in registers, on the stack.
    assert [name for name, stack, _, local in usage if int(stack) or int(local)] == []
    assert max(int(shared) for _, _, shared, _ in usage) <= 8192


def test_packed_kernels_move_16_bytes_at_a_time(library):
    packed = {
        name: body
        for name, body in library.ptx_by_kernel().items()
        if re.search(r"<[\w ]+, (2|4|8|16)\b", name)
    }
    assert packed
    for name, body in packed.items():
        assert re.search(r"ld\.global\.nc\.v4\.[ub]32", body), name
        if not re.match(r"\w+_(sums|moments)_kernel", name):
            assert re.search(r"st\.global\.(v4\.[ubf]32|v2\.[ubf]64)", body), name


def test_kernels_use_no_atomics_and_no_needless_float64(library):
    for name, body in library.ptx_by_kernel().items():
        assert not re.search(r"\s(atom|red)\.", body), name
        if "double" not in name and name != "byte_maps_kernel":
            assert not re.search(r"\s(add|sub|mul|fma|div|r?sqrt)[.\w]*\.f64", body), name


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="there is an NVIDIA driver")
def test_launch_without_a_driver_says_so(library, tmp_path):
    # The library names torch's libraries but calls nothing in them, so empty ones will do.
    for name in "libtorch_cpu.so", "libtorch_cuda.so":
        run("cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / name)
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).launch_one()"
    output = run(sys.executable, "-c", script, library.path, LD_LIBRARY_PATH=tmp_path).stdout
    assert re.search(r"built with CUDA \d+\.\d, and no NVIDIA driver was found", output)
