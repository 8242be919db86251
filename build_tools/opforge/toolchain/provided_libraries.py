"""Shared libraries that a process with torch in it already has, as file name patterns."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import Accelerator
from opforge.toolchain.platforms import windows

_TORCH = (
    "libc10.so*",
    "libc10_*.so*",
    "libtorch.so*",
    "libtorch_cpu.so*",
    "libtorch_global_deps.so*",
    "libtorch_python.so*",
)
# Some releases of torch rename their OpenMP runtime, as in libgomp-a34b3233.so.1.
_OPENMP = ("libgomp.so*", "libgomp-????????.so*", "libiomp5.so*", "libomp.so*")
_BESIDE_TORCH = ("libshm.so", "libtorch_xpu.so", "libpython3*.so*")
_SANITIZERS = ("lib[atl]san.so*", "libubsan.so*", "libhwasan.so*", "libclang_rt.*.so")
# The C library, and the rest of what the manylinux standards promise.
_EVERY_SYSTEM = (
    *("ld-linux*.so*", "ld64.so*", "ld-musl-*.so*", "libc.musl-*.so*", "libc.so*", "libm.so.6"),
    *("libmvec.so.1", "libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1", "libanl.so.1"),
    *("libnsl.so.1", "libresolv.so.2", "libgcc_s.so.1", "libstdc++.so.6", "libatomic.so.1"),
    *("libz.so.1", "libexpat.so.1", "libGL.so.1", "libICE.so.6", "libSM.so.6", "libX11.so.6"),
    *("libXext.so.6", "libXrender.so.1", "libglib-2.0.so.0", "libgobject-2.0.so.0"),
    "libgthread-2.0.so.0",
)


def never_bundled(of: Sequence[Accelerator] = ()) -> dict[str, tuple[str, ...]]:
    """The libraries, by owner, of which a second copy crashes a process or keeps its own state."""
    of = of or accelerators.ALL
    torch = [*_TORCH, *(name for item in of for name in item.torch_libraries)]
    found = {"torch": tuple(sorted(torch)), "an OpenMP runtime": _OPENMP}
    for accelerator in of:
        found |= accelerator.driver_libraries
    return found


def patterns(of: Sequence[Accelerator] = ()) -> list[str]:
    """`never_bundled`, and the libraries of a GPU torch, of which a copy only wastes space."""
    found = [name for names in never_bundled(of).values() for name in names]
    return found + [name for item in of or accelerators.ALL for name in item.runtime_libraries]


def is_provided(name: str) -> bool:
    """Whether a library may need `name` and leave it to torch, Python, a driver or the system."""
    if windows.is_provided(name):
        return True
    lesser = (pattern for item in accelerators.ALL for pattern in item.lesser_runtime_libraries)
    known = (*patterns(), *lesser, *_BESIDE_TORCH, *_SANITIZERS, *_EVERY_SYSTEM)
    return "/" not in name and any(fnmatchcase(name, pattern) for pattern in known)
