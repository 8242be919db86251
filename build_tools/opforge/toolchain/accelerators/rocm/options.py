"""What hipcc and the linker can take of the options that were written for CUDA."""

import re
from collections.abc import Iterator, Sequence

from opforge.cxx.command import arguments

_WITH_A_VALUE = ("-D", "-U", "-I", "-isystem", "-include", "-std")
_SAME_MEANING = re.compile(r"-O[0-3]|-g|-w")
_LIBRARIES = {
    **dict.fromkeys(("cuda", "cudart", "cudart_static", "cudadevrt"), "amdhip64"),
    "cublas": "hipblas",
    "cublasLt": "hipblaslt",
    "cufft": "hipfft",
    "curand": "hiprand",
    "cusolver": "hipsolver",
    "cusparse": "hipsparse",
    "cusparseLt": "hipsparselt",
    "nccl": "rccl",
    "nvrtc": "hiprtc",
}


def shared_with_nvcc(words: Sequence[str]) -> Iterator[str]:
    """Those that decide what the code means. The others tune code for NVIDIA's GPUs."""
    for name, value, _ in arguments(words):
        if name in _WITH_A_VALUE:
            yield from _spelled("-std=" if name == "-std" else name, value)
        elif _SAME_MEANING.fullmatch(name):
            yield name


def with_amds_libraries(words: Sequence[str]) -> list[str]:
    renamed = {f"-l{theirs}": f"-l{ours}" for theirs, ours in _LIBRARIES.items()}
    return [renamed.get(word, word) for word in words]


def _spelled(option: str, values: str) -> Iterator[str]:
    """One option for each value, since nvcc splits a value at its commas."""
    for written in re.split(r"(?<!\\),", values):
        value = written.replace("\\,", ",").replace("__CUDA_NO_", "__HIP_NO_")
        yield from (option, value) if option.startswith("-i") else (option + value,)
