"""NVIDIA's libraries, architectures of one's own, and device links, with the real nvcc."""

import shutil
from pathlib import Path

import pytest

from harness import Project, members, need, opforge, run
from opforge import binary
from opforge.toolchain import accelerators

pytestmark = pytest.mark.long

GPU = {"USE_CUDA": "1", "TORCH_CUDA_ARCH_LIST": "8.0"}
BOTH = {"USE_CUDA": "1", "TORCH_CUDA_ARCH_LIST": "8.0 9.0+PTX"}
HOPPER_ONLY = """
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#error "not for this architecture"
#endif
__global__ void hopper() {}
"""
LIBRARY = "src/demo/_gpu.so"


@pytest.fixture(autouse=True)
def _nvcc():
    need("nvcc")


def code_in(project, library=LIBRARY):
    return accelerators.named("cuda").architectures_of(binary.read(project.root / library))


def test_a_library_from_a_python_package_is_found_required_and_not_bundled(demo, own_target):
    """A stand-in with the layout of NVIDIA's packages, for a library that few toolkits have."""
    project = Project(demo.root, own_target)
    project.write("gpu.cpp", "#include <nccl.h>\nint version() { return ncclStandIn(); }")
    project.configure("libraries", "demo._gpu", when="USE_CUDA", sources=["gpu.cpp"])
    major = project.info(**GPU)["variant"][2:4]
    assert "pip install nvidia-nccl-cu13" in project.rebuild(expect=1, **GPU).output
    site = Project(next(own_target.parents[1].glob("lib/python*/site-packages")), None)
    site.write(f"nvidia_nccl_cu{major}-2.1.dist-info/METADATA", "")
    site.write("nvidia/nccl/include/nccl.h", 'extern "C" int ncclStandIn();')
    site.write("nvidia/nccl/lib/nccl.c", "int ncclStandIn() { return 2; }")
    folder = site.root / "nvidia/nccl/lib"
    run(
        "cc", "-shared", "-fPIC", "nccl.c", "-Wl,-soname,libnccl.so.2", "-olibnccl.so.2", cwd=folder
    )
    assert 'add "-lnccl" to link-flags' in project.rebuild(expect=1, **GPU).output
    project.configure("libraries", "demo._gpu", link_flags=["-Wl,--no-as-needed,-lnccl"])
    project.rebuild(**GPU)
    assert project.call("opforge_isa", LIBRARY)
    wheel = project.wheel(**GPU)
    opforge("audit", wheel)
    held = members(wheel)
    assert (
        f"Requires-Dist: nvidia-nccl-cu{major}==2.*".encode() in held["demo-1.0.dist-info/METADATA"]
    )
    assert sorted(name for name in held if ".so" in name) == ["demo/_C.so", "demo/_gpu.so"]
    site.write("demo/__init__.py", "")
    (site.root / "demo/_gpu.so").write_bytes(held["demo/_gpu.so"])
    shutil.rmtree(project.root)
    assert site.call("opforge_isa", "demo/_gpu.so")


def test_the_driver_links_and_is_spared_on_a_machine_without_one(demo):
    calls = "CUdeviceptr p; return cuMemAlloc(&p, 1) + cuStreamSynchronize(0);"
    demo.write("gpu.cpp", f"#include <cuda.h>\nint driver() {{ {calls} }}")
    defines = ["CUDA_API_PER_THREAD_DEFAULT_STREAM"]
    demo.configure("libraries", "demo._gpu", when="USE_CUDA", sources=["gpu.cpp"], defines=defines)
    assert 'add "-lcuda" to link-flags' in demo.rebuild(expect=1, **GPU).output
    demo.configure("libraries", "demo._gpu", link_flags=["-lcuda"])
    demo.rebuild(**GPU)
    linkage = binary.read(demo.root / LIBRARY)
    assert "libcuda.so.1" in linkage.needed
    assert not [folder for folder in linkage.search_path if "stub" in folder]
    opforge("audit", demo.wheel(**GPU))
    script = "import torch; torch.version.cuda = '13'; from demo._opforge import *; load(); "
    assert "'demo._C'" in demo.evaluate(script + "print(build_info()['loaded'])")


def test_a_launch_with_no_code_for_the_gpu_says_so(demo):
    body = """try { opforge::check_cuda(opforge::Check("op"), cudaErrorNoKernelImageForDevice); }
    catch (const std::exception& error) { return !!std::strstr(error.what(), "for this GPU"); }"""
    exported = 'extern "C" __attribute__((visibility("default"))) int says_so()'
    includes = "#include <opforge/cuda.h>\n#include <cstring>"
    demo.write("gpu.cpp", f"{includes}\n{exported} {{ {body} return 0; }}")
    demo.configure("libraries", "demo._gpu", when="USE_CUDA", sources=["gpu.cpp"])
    demo.rebuild(**GPU)
    script = f"import ctypes, os, torch; gpu = ctypes.CDLL('{demo.root / LIBRARY}', os.RTLD_LAZY)"
    assert demo.evaluate(f"{script}; print(gpu.says_so())").endswith("1")


def test_a_group_is_built_for_its_own_architecture_or_left_out(demo):
    demo.write("gpu/hopper.cu", HOPPER_ONLY)
    demo.write("gpu/all.cu", "static_assert(OPFORGE_HAS_HOPPER == HAS); __global__ void all() {}")
    hopper = {"sources": ["gpu/hopper.cu"], "cuda-archs": ["9.0a"]}
    demo.configure("libraries", "demo._gpu", sources=["gpu/*.cu"], groups={"hopper": hopper})
    demo.rebuild(CPPFLAGS="-DHAS=1 -DLIST=a,b -Wdate-time -Wp,-DX=2", **BOTH)
    assert code_in(demo) == {"8.0", "9.0", "9.0+PTX", "9.0a"}
    output = demo.rebuild(CPPFLAGS="-D HAS=0", **GPU).output
    assert "demo._gpu, group hopper (it is for 9.0a, which this build is not)" in output
    assert code_in(demo) == {"8.0"}


@pytest.mark.parametrize("through_cmake", [False, True])
def test_relocatable_device_code(demo, through_cmake):
    demo.write(
        "gpu/use.cu", "__device__ int twice(int); __global__ void k(int* p) { *p = twice(*p); }"
    )
    demo.write("gpu/twice.cu", "__device__ int twice(int x) { return 2 * x; }")
    demo.configure("libraries", "demo._gpu", sources=["gpu/*.cu"], link_flags=["-lm", "-Wl,-O1"])
    if through_cmake:
        demo.write(
            "CMakeLists.txt",
            "set_target_properties(demo._gpu PROPERTIES CUDA_SEPARABLE_COMPILATION ON)",
        )
        demo.configure(cmake="CMakeLists.txt")
    else:
        assert "-rdc=true" in demo.rebuild(expect=1, **GPU).output.splitlines()[-1]
        demo.write("gpu/hopper.cu", HOPPER_ONLY)
        hopper = {"sources": ["gpu/hopper.cu"], "cuda-archs": ["9.0a"]}
        demo.configure(
            "libraries", "demo._gpu", cuda_flags=["-rdc=true"], groups={"hopper": hopper}
        )
    demo.rebuild(**BOTH)
    assert "Up to date" in demo.rebuild(**BOTH).output
    assert demo.call("opforge_isa", LIBRARY)
    assert {"8.0", "9.0"} <= code_in(demo)
    opforge("audit", demo.wheel(**BOTH))


def test_a_device_link_follows_a_static_library(demo):
    def archive(factor):
        demo.write("twice.cu", f"__device__ int twice(int x) {{ return {factor} * x; }}")
        options = ["-dc", "-arch=sm_80", "-Xcompiler=-fPIC"]
        run("nvcc", *options, "twice.cu", "-o", "twice.o", cwd=demo.root)
        run("ar", "rcs", "libtwice.a", "twice.o", cwd=demo.root)

    demo.write("use.cu", "__device__ int twice(int); __global__ void k(int* p) { *p = twice(*p); }")
    demo.configure(
        *("libraries", "demo._gpu"),
        sources=["use.cu"],
        cuda_flags=["-rdc=true"],
        link_flags=["-L.", "-ltwice"],
    )
    linked = []
    for factor in (2, 7):
        archive(factor)
        demo.rebuild(**GPU)
        (file,) = Path(demo.info(**GPU)["build_dir"]).rglob("cmake_device_link.o")
        linked.append(file.read_bytes())
    assert linked[0] != linked[1]


def test_a_device_link_joins_plain_code_and_that_of_its_family(demo):
    demo.write("gpu/twice.cu", "__device__ int twice(int x) { return 2 * x; }")
    demo.write(
        "gpu/use.cu", "__device__ int twice(int); __global__ void k(int* p) { *p = twice(*p); }"
    )
    family = {"sources": ["gpu/use.cu"], "cuda-archs": ["10.0f"]}
    demo.configure(
        "libraries",
        "demo._gpu",
        sources=["gpu/*.cu"],
        cuda_flags=["-rdc=true"],
        groups={"new": family},
    )
    result = demo.rebuild(USE_CUDA="1", TORCH_CUDA_ARCH_LIST="10.0", expect=None)
    if "which this build is not" in result.output:
        pytest.skip("this nvcc knows no families of architectures")
    assert result.returncode == 0, result.output
    assert "10.0f" in code_in(demo)
