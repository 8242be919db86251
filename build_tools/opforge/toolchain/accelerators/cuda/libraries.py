"""NVIDIA's libraries, such as cuBLAS: in a toolkit, or in the packages that pip installs."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from opforge.base.errors import BuildError
from opforge.base.versions import release_of
from opforge.toolchain.accelerators.cuda import nvcc
from opforge.toolchain.accelerators.interface import GpuLibraries, GpuLibrary, Toolkit
from opforge.toolchain.target import Target


class _Product(NamedTuple):
    name: str
    """As in the name of its distribution."""
    libraries: str
    """A pattern for their names, without `lib`."""
    symbols: str
    """A pattern for how the names of its functions and headers start."""
    conda: str
    is_in_toolkit: bool = True

    def distribution(self, major: int) -> str:
        """Its name on PyPI. From CUDA 13 on, the parts of the toolkit have no suffix."""
        return f"nvidia-{self.name}" + ("" if self._is_merged(major) else f"-cu{major}")

    def folder(self, major: int) -> str:
        return f"nvidia/cu{major}" if self._is_merged(major) else f"nvidia/{_snake(self.name)}"

    def _is_merged(self, major: int) -> bool:
        return self.is_in_toolkit and major >= 13


_PRODUCTS = (
    _Product("cublas", "cublas|cublasLt", "cublas", "libcublas-dev"),
    _Product("cufft", "cufftw?", "cufft", "libcufft-dev"),
    _Product("curand", "curand", "curand", "libcurand-dev"),
    _Product("cusolver", "cusolver|cusolverMg", "cusolver", "libcusolver-dev"),
    _Product("cusparse", "cusparse", "cusparse(?!Lt)", "libcusparse-dev"),
    _Product("cuda-nvrtc", "nvrtc", "nvrtc", "cuda-nvrtc-dev"),
    _Product("cuda-cupti", "cupti", "cupti", "cuda-cupti-dev"),
    _Product("cuda-runtime", "cudart", "cuda_runtime", "cuda-cudart-dev"),
    _Product("cufile", "cufile", "cu[Ff]ile", "libcufile-dev"),
    _Product("npp", "npp[a-z]+", "npp", "libnpp-dev"),
    _Product("nvjitlink", "nvJitLink", "_*nvJitLink", "libnvjitlink-dev"),
    _Product("nvjpeg", "nvjpeg", "nvjpeg", "libnvjpeg-dev"),
    _Product("cudnn", "cudnn", "cudnn", "libcudnn-dev", is_in_toolkit=False),
    _Product("cusparselt", "cusparseLt", "cusparseLt", "cusparselt", is_in_toolkit=False),
    _Product("nccl", "nccl", "nccl", "nccl", is_in_toolkit=False),
    _Product("nvshmem", "nvshmem_host", "nvshmem", "libnvshmem-dev", is_in_toolkit=False),
)
_HEADER_ENDINGS = "Lt|Xt|Dn|Sp|Rf|Mg|_v2|_api|_kernel|[isw]"
_SONAME = re.compile(r"lib(\w+)\.so\.(\d+)")


def find(toolkit: Toolkit, target: Target) -> GpuLibraries:
    """The toolkit's own come first, because they fit its headers."""
    major = release_of(toolkit.version)[0]
    places: list[tuple[str, Iterable[_Product]]] = [
        (folder, _PRODUCTS) for folder in toolkit.library_folders
    ]
    includes: dict[str, str] = {}
    sites: dict[str, str] = {}  # an isolated environment is also reached through a link
    for site in (*target.python.search_path, *sys.path):
        if os.path.isdir(f"{site}/nvidia"):
            sites.setdefault(os.path.realpath(site), site)
    for site in sites.values():
        installed = {n.partition("-")[0] for n in _listed(site) if n.endswith(".dist-info")}
        for product in _PRODUCTS:
            distribution, folder = product.distribution(major), f"{site}/{product.folder(major)}"
            if _snake(distribution) in installed:
                places.append((f"{folder}/lib", (product,)))
                # The runtime's headers must be those of nvcc.
                if f"{folder}/include" not in includes.values() and product.libraries != "cudart":
                    includes.setdefault(f"{distribution}-headers", f"{folder}/include")
    found: dict[str, GpuLibrary] = {}
    for folder, products in places:
        for file in filter(None, map(_SONAME.fullmatch, _listed(folder))):
            for product in (item for item in products if re.fullmatch(item.libraries, file[1])):
                distribution = product.distribution(major)
                # A distribution has its library's major version, unless that is still 0.
                pin = f"=={file[2]}.*" if file[2] != "0" else ""
                library = GpuLibrary(
                    file=f"{folder}/{file[0]}",
                    distribution=distribution,
                    requirement=distribution + pin,
                    package_folder=f"{product.folder(major)}/lib",
                )
                for option in (f"-l{file[1]}", f"-l:{file[0]}", f"-l:lib{file[1]}.so"):
                    found.setdefault(option, library)
    return GpuLibraries(found, includes)


def conda_packages(link_options: Iterable[str]) -> dict[str, str]:
    return {
        f"lib{match[1]}.so*": product.conda
        for option in link_options
        for product in _PRODUCTS
        if (match := re.fullmatch(rf"-l(?::lib)?({product.libraries})(\.so.*)?", option))
    }


def explain_failure(output: str) -> BuildError | None:
    undefined = r"undefined (?:reference to .|symbol: )"
    if arch := re.search(
        r"(?:Unsupported gpu architecture|Value) '(?:compute|sm)_(\d+)(\d)", output
    ):
        return BuildError(
            f"this nvcc cannot build for the architecture {arch[1]}.{arch[2]}",
            fix="remove its option from $settings, or set CUDA_HOME to a toolkit that knows it",
        )
    if re.search(r"error.*unsupported (GNU|clang) version", output):
        return BuildError(
            "nvcc does not accept this release of the host compiler",
            fix=f"set CC and CXX to an older GCC, {nvcc.OFFER}or set USE_CUDA=0",
        )
    if re.search(r"error.*c10/cuda/impl/cuda_cmake_macros\.h", output):
        return BuildError(
            "a source includes torch's CUDA headers, and this is no CUDA build of torch",
            fix="install a CUDA build of torch, or choose one with --python",
        )
    for product in _PRODUCTS:
        library = rf"(?:cannot|unable to) find (?:library )?-l(?::lib)?({product.libraries})\b"
        header = (
            rf"\b({product.symbols}(?:{_HEADER_ENDINGS})?\.h)(?:: No such file|' file not found)"
        )
        if missing := re.search(f"{library}|{header}", output):
            return BuildError(
                f"NVIDIA's {missing[1] or missing[2]} was not found",
                "looked in: the toolkit, and the target's packages for nvcc's version of CUDA",
                fix=f"pip install {product.distribution(13)} for nvcc 13, "
                f"or {product.distribution(12)} for nvcc 12; "
                "if it has no .cu files, also $for_gpu",
            )
        # The name of a C++ function comes with its parameters, and none of NVIDIA's is one.
        if symbol := re.search(rf"{undefined}({product.symbols}\w+)(?![\w(:<])", output):
            option = "cublasLt" if symbol[1].startswith("cublasLt") else None
            return _not_linked(symbol[1], option or re.split(r"[|\[]|.\?", product.libraries)[0])
    if symbol := re.search(rf"{undefined}((cu|nvml)[A-Z]\w+)(?![\w(:<])", output):
        return _not_linked(symbol[1], "cuda" if symbol[2] == "cu" else "nvidia-ml")
    if symbol := re.search(rf"{undefined}(_*cuda[A-Z]\w+)(?![\w(:<])", output):
        return BuildError(
            f"{symbol[1]} belongs to the CUDA toolkit, which took no part in this link",
            fix="$for_gpu; if it links relocatable device code, also $for_device_link",
        )
    if symbol := re.search(
        rf"{undefined}((?:aoti_)?torch_\w*cuda\w*|(?:at|c10)::cuda::\w+)", output
    ):
        return BuildError(
            f"{symbol[1]} belongs to torch's CUDA libraries, which took no part in this link",
            fix="$for_gpu",
        )
    if re.search("Unresolved extern function|requires separate compilation mode", output):
        return BuildError(
            "device code calls a function that is not in its own file",
            fix="$for_device_link, or define the function in a header",
        )
    return None


def _not_linked(symbol: str, library: str) -> BuildError:
    return BuildError(
        f"{symbol} belongs to one of NVIDIA's libraries, which is not linked",
        fix=f'add "-l{library}" to $link_flags',
    )


def _listed(folder: str) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))
    return []


def _snake(name: str) -> str:
    return name.replace("-", "_")
