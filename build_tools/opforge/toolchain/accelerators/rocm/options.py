"""What hipcc and the linker can take of the options that were written for CUDA."""

import re
from collections.abc import Iterator, Sequence

_WITH_A_VALUE = {
    **{name: name for name in ("-D", "-U", "-I", "-isystem", "-include")},
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "-std": "-std=",
    "--std": "-std=",
}
_FOR_ANOTHER_PROGRAM = re.compile(r"-X\w+|--\w+-options")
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
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        if name in _WITH_A_VALUE:
            yield from _spelled(_WITH_A_VALUE[name], value if equals else next(remaining, ""))
        elif word.startswith(("-D", "-U", "-I")):
            yield from _spelled(word[:2], word[2:])
        elif _FOR_ANOTHER_PROGRAM.fullmatch(word):
            next(remaining, "")
        elif _SAME_MEANING.fullmatch(word):
            yield word


def with_amds_libraries(words: Sequence[str]) -> list[str]:
    renamed = {f"-l{theirs}": f"-l{ours}" for theirs, ours in _LIBRARIES.items()}
    return [renamed.get(word, word) for word in words]


def _spelled(option: str, values: str) -> Iterator[str]:
    """One option for each value, since nvcc splits a value at its commas."""
    for written in re.split(r"(?<!\\),", values):
        value = written.replace("\\,", ",").replace("__CUDA_NO_", "__HIP_NO_")
        yield from (option, value) if option.startswith("-i") else (option + value,)
