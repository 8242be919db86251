"""Shared libraries that a process with torch in it already has, as file name patterns."""

from opforge.toolchain import accelerators

_TORCH = (
    "libc10.so*",
    "libc10_*.so*",
    "libtorch.so*",
    "libtorch_cpu.so*",
    "libtorch_global_deps.so*",
    "libtorch_python.so*",
)
_OPENMP = ("libgomp.so*", "libiomp5.so*", "libomp.so*")


def never_bundled() -> dict[str, tuple[str, ...]]:
    """By owner. A second copy of one of these in a process crashes it or keeps its own state."""
    torch = [*_TORCH, *(name for item in accelerators.ALL for name in item.torch_libraries)]
    found = {"torch": tuple(sorted(torch)), "an OpenMP runtime": _OPENMP}
    for accelerator in accelerators.ALL:
        found |= accelerator.driver_libraries
    return found


def patterns() -> list[str]:
    """Those, and the ones that a GPU build of torch brings. A copy of these only wastes space."""
    found = [name for names in never_bundled().values() for name in names]
    return found + [name for item in accelerators.ALL for name in item.runtime_libraries]
