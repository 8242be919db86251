"""What one call asks for. A `ConfigError` says that only torch can honour it."""

import os
import shlex
import sys
from typing import Any, NamedTuple

import torch

from opforge.base.context import Environ
from opforge.base.errors import ConfigError

CUDA_ENDINGS = (".cu", ".cuh")
_IMPLICIT_HEADERS = {
    "main.cpp": ["torch/extension.h"],
    "cuda.cu": ["torch/types.h", "cuda.h", "cuda_runtime.h"],
}


class CudaSettings(NamedTuple):
    """What programs may have set in torch's module, and the GPUs that torch sees."""

    home: str
    options: list[str]
    include_folders: list[str]
    library_folders: list[str]
    gpus: list[str]


class Request(NamedTuple):
    name: str
    files: list[str]
    texts: dict[str, list[str]]
    """The parts of each file that has to be written."""
    cxx_options: list[str]
    cuda_options: list[str]
    link_options: list[str]
    include_folders: list[str]
    build_directory: str
    cuda: CudaSettings | None
    is_python_module: bool


def of_files(arguments: dict[str, Any], environ: Environ) -> Request:
    given = arguments["sources"]
    files = [*map(os.path.abspath, [given] if isinstance(given, str) else given)]
    if not files or any(file.endswith((".sycl", ".mm")) for file in files):
        raise ConfigError("it has no sources, or some in another language")
    return _request(arguments, files, {}, environ)


def of_texts(arguments: dict[str, Any], environ: Environ) -> Request:
    texts = {"main.cpp": [*_as_list(arguments["cpp_sources"]), *_module(arguments)]}
    if cuda_sources := _as_list(arguments["cuda_sources"] or []):
        texts["cuda.cu"] = cuda_sources
    for name, parts in {} if arguments["no_implicit_headers"] else texts.items():
        parts[:0] = (f"#include <{header}>" for header in _IMPLICIT_HEADERS[name])
    return _request(arguments, [], texts, environ)


def _module(arguments: dict[str, Any]) -> list[str]:
    if (functions := arguments["functions"]) is None:
        return []
    if not isinstance(functions, (str, list, dict)):
        raise ConfigError("`functions` has an unknown type")
    docs = functions if isinstance(functions, dict) else {f: f for f in _as_list(functions)}
    bound = "torch::wrap_pybind_function({})" if arguments["with_pytorch_error_handling"] else "{}"
    lines = (f'  m.def("{name}", {bound.format(name)}, "{doc}");' for name, doc in docs.items())
    return ["PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {", *lines, "}"]


def _request(
    arguments: dict[str, Any], files: list[str], texts: dict[str, list[str]], environ: Environ
) -> Request:
    beyond = [key for key in ("with_sycl", "sycl_sources", "is_standalone") if arguments.get(key)]
    if beyond := [*beyond, *arguments["others"]]:
        raise ConfigError(f"it has the argument {beyond[0]}")
    if sys.platform != "linux":
        raise ConfigError("this is not Linux")
    with_cuda = arguments["with_cuda"]
    if with_cuda is None:
        with_cuda = any(name.endswith(CUDA_ENDINGS) for name in (*files, *texts))
    directory = arguments["build_directory"]
    return Request(
        name=arguments["name"],
        files=files,
        texts=texts,
        cxx_options=_words(arguments["extra_cflags"]),
        cuda_options=_words(arguments["extra_cuda_cflags"]),
        link_options=_words(arguments["extra_ldflags"]),
        include_folders=[
            os.path.abspath(f.strip()) for f in arguments["extra_include_paths"] or ()
        ],
        build_directory=os.path.abspath(directory) if directory else "",
        cuda=_cuda(environ) if with_cuda else None,
        is_python_module=arguments["is_python_module"],
    )


def _cuda(environ: Environ) -> CudaSettings:
    from torch.utils import cpp_extension

    if not (torch.version.cuda and cpp_extension.CUDA_HOME) or "PYTORCH_NVCC" in environ:
        raise ConfigError("torch has found no CUDA toolkit, or is told to use another compiler")
    asks_gpus = environ.get("TORCH_CUDA_ARCH_LIST", "") in ("", "native")
    gpus = map(torch.cuda.get_device_capability, range(torch.cuda.device_count() * asks_gpus))
    cudnn = [cpp_extension.CUDNN_HOME] if cpp_extension.CUDNN_HOME else []
    folders = [f"{home}/include" for home in (cpp_extension.CUDA_HOME, *cudnn)]
    return CudaSettings(
        home=cpp_extension.CUDA_HOME,
        options=[*cpp_extension.COMMON_NVCC_FLAGS],
        include_folders=[*folders, *filter(None, [environ.get("CUDA_INC_PATH")])],
        library_folders=[f"{home}/lib64" for home in cudnn],
        gpus=[f"{major}.{minor}" for major, minor in sorted({*gpus})],
    )


def _words(options: list[str] | None) -> list[str]:
    """torch hands them to a shell."""
    text = " ".join(options or ())
    if "$" in text or "`" in text:
        raise ConfigError("an option needs a shell")
    try:
        return shlex.split(text)
    except ValueError as problem:
        raise ConfigError(f"an option cannot be read: {problem}") from None


def _as_list(given: Any) -> list[str]:
    return [given] if isinstance(given, str) else [*given]
