"""Shared libraries that a process with torch in it already has, as file name patterns."""

# A second copy of one of these in a process crashes it or keeps state of its own.
NEVER_BUNDLED = {
    "torch": (
        "libc10.so*",
        "libc10_*.so*",
        "libtorch.so*",
        "libtorch_cpu.so*",
        "libtorch_cuda.so*",
        "libtorch_cuda_linalg.so*",
        "libtorch_global_deps.so*",
        "libtorch_python.so*",
    ),
    "an OpenMP runtime": ("libgomp.so*", "libiomp5.so*", "libomp.so*"),
    "the NVIDIA driver": ("libcuda.so*", "libnvidia-*.so*"),
}

# A CUDA build of torch brings these. Bundling them is wasteful, but does no harm.
_CUDA_LIBRARIES = (
    "libcublas*.so*",
    "libcudart.so*",
    "libcudnn*.so*",
    "libcufft.so*",
    "libcurand.so*",
    "libcusolver.so*",
    "libcusparse*.so*",
    "libnccl.so*",
    "libnvJitLink.so*",
    "libnvrtc.so*",
)

PROVIDED = (*(name for names in NEVER_BUNDLED.values() for name in names), *_CUDA_LIBRARIES)
