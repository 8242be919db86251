import os
import sys
from pathlib import Path

import pytest

from harness import REPOSITORY, need, run
from integration.rocm.support import make_rocm_torch

KERNEL = """#include "factor.cuh"
#include "shared.h"
#ifdef __HIP_DEVICE_COMPILE__
#include "on_device.h"
#else
#define ON_DEVICE 0
#endif
__global__ void fill(int* data) { data[threadIdx.x] = kFactor + ON_DEVICE; }
extern "C" [[gnu::visibility("default")]] int factor() { return kFactor + kShared; }
extern "C" [[gnu::visibility("default")]] int launches() {
  fill<<<1, 64, 0,
         cudaStream_t{}>>>(nullptr);
  return cudaGetLastError() == cudaSuccess;
}
"""
HOST = """#include <cuda_runtime_api.h>
#include "shared.h"
extern "C" [[gnu::visibility("default")]] int shared() { return kShared + cudaSuccess; }
"""


@pytest.fixture(scope="session")
def rocm_home():
    if folder := os.environ.get("OPFORGE_TEST_ROCM_HOME"):
        return Path(folder)
    need("mmdebstrap", "perl")
    return Path(
        run(sys.executable, REPOSITORY / "ci/rocm_toolchain.py", timeout=None).stdout.strip()
    )


@pytest.fixture(autouse=True)
def _with_rocm(rocm_home, monkeypatch):
    monkeypatch.setenv("ROCM_HOME", str(rocm_home))
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx942")


@pytest.fixture(scope="session")
def rocm_python(tmp_path_factory, torch_python):
    return make_rocm_torch(tmp_path_factory.mktemp("rocm-torch"), torch_python, "5.7.31921-0")


@pytest.fixture
def project(copy_project, rocm_python):
    """The demo with a GPU library, for a ROCm torch. It includes no header of torch."""
    project = copy_project("demo", "a project")
    project.python = rocm_python
    project.write("gpu/kernel.cu", KERNEL)
    project.write("gpu/host.cpp", HOST)
    project.write("gpu/include/factor.cuh", "constexpr int kFactor = 20 + cudaSuccess;\n")
    project.write("gpu/include/shared.h", "constexpr int kShared = 1;\n")
    project.write("gpu/include/on_device.h", "#define ON_DEVICE 0\n")
    project.configure(
        "libraries", "demo._gpu", when="USE_CUDA", sources=["gpu/*"], include_dirs=["gpu/include"]
    )
    return project


@pytest.fixture
def call(rocm_home):
    """Calls a C function of a library, with the real HIP runtime and without torch."""
    script = "import ctypes, sys; print(getattr(ctypes.CDLL(sys.argv[1]), sys.argv[2])())"

    def call(project, function, library="src/demo/_gpu.so"):
        python = (rocm_home / "bin/with-runtime", sys.executable, "-S")
        return int(run(*python, "-c", script, project.root / library, function).stdout)

    return call
