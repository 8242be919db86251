"""NVIDIA's GPUs."""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from opforge.base import defaults
from opforge.base.context import Context, Environ
from opforge.base.versions import release_of
from opforge.inputs.probe_cache import ProbeCache
from opforge.project.settings import Inputs
from opforge.runtime.gpus import runs_on
from opforge.toolchain.accelerators.cuda import architectures as archs
from opforge.toolchain.accelerators.cuda import fatbin, libraries, nvcc
from opforge.toolchain.accelerators.cuda import options as spelling
from opforge.toolchain.accelerators.interface import TORCH_STUB, Accelerator, Toolkit
from opforge.toolchain.compiler import Compiler
from opforge.toolchain.platforms.interface import Platform
from opforge.toolchain.target import Target

# ATen's own half types clash with CUDA's implicit conversions.
_ATEN_OPTIONS = (
    "--expt-relaxed-constexpr",
    *(f"-D__CUDA_NO_{name}__" for name in ("HALF_OPERATORS", "HALF_CONVERSIONS")),
    *(f"-D__CUDA_NO_{name}__" for name in ("HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")),
)


class Cuda(Accelerator):
    name = "cuda"
    title = "CUDA"
    flag = "USE_CUDA"
    architectures_option = "TORCH_CUDA_ARCH_LIST"
    compiler_name = "nvcc"
    source_suffixes = (".cu",)
    dispatch_key = "CUDA"
    torch_version_name = "cuda"
    home_variable = "CUDA_HOME"
    choosing_variables = ("CUDACXX", "CUDA_HOME", "CUDA_PATH")
    host_variables = nvcc.HOST_VARIABLES
    searched_places = "$CUDA_HOME (unset), PATH, conda, the target's site-packages"
    how_to_install = "pip install 'cuda-toolkit[nvcc,cccl,cudart]'"
    offer = nvcc.OFFER

    language = "CUDA"
    cmake_file = Path(__file__).with_name("cuda.cmake")
    cmake_modules = (TORCH_STUB,)
    build_variables = ("CUDAFLAGS", *nvcc.EXTRA_OPTION_VARIABLES)
    variables_hidden_from_cmake = ("CUDAFLAGS", "CUDAARCHS", "CUDAHOSTCXX")

    torch_libraries = ("libtorch_cuda.so*", "libtorch_cuda_linalg.so*")
    driver_libraries: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "the NVIDIA driver": ("libcuda.so*", "libnvidia-*.so*")
    }
    runtime_libraries = (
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
    lesser_runtime_libraries = (
        *("libcaffe2_nvrtc.so", "libtorch_nvshmem.so", "libcufftw.so*", "libcufile*.so*"),
        *("libcupti.so*", "libcusolverMg.so*", "libnvperf_*.so*", "libnvrtc-builtins.so*"),
        *("libnvshmem_host.so*", "libnvToolsExt.so*", "libnvtx3interop.so*"),
    )
    code_sections = (".nv_fatbin", "__nv_relfatbin")
    debug_options = ("-lineinfo",)  # -G would change what a kernel needs in order to launch
    driver_option = "-lcuda"
    runs_on = "GPU with a driver for CUDA {major} or newer"

    find_local_gpus = staticmethod(nvcc.local_gpus)
    find_libraries = staticmethod(libraries.find)
    conda_libraries = staticmethod(libraries.conda_packages)
    newest_gcc = staticmethod(nvcc.newest_gcc)
    explain_failure = staticmethod(libraries.explain_failure)
    read_architectures = staticmethod(archs.read)
    wheel_architectures = staticmethod(archs.for_wheels)
    local_architectures = staticmethod(archs.local)
    fit_architectures = staticmethod(archs.fit)
    is_dropped = staticmethod(archs.is_dropped)
    without_dropped = staticmethod(archs.without_dropped)
    code_sizes = staticmethod(fatbin.sizes)
    preprocessor_options = staticmethod(spelling.for_preprocessor)

    def cross_obstacle(self, platform: Platform, version: str | None = None) -> str | None:
        from opforge.toolchain.accelerators.cuda import cross

        return cross.obstacle(platform, version)

    def cross_toolkit(
        self, toolkit: Toolkit, target: Target, link_options: Iterable[str], context: Context
    ) -> Path:
        from opforge.toolchain.accelerators.cuda import cross

        return cross.toolkit_folder(toolkit, target, link_options, context)

    def compiler_candidates(self, usual: list[str], sites: list[str]) -> list[str]:
        packaged = (glob.glob(f"{glob.escape(site)}/nvidia/*/bin/nvcc") for site in sites)
        return [*usual, *(path for paths in packaged for path in sorted(paths, reverse=True))]

    def inspect(self, compiler: str, cxx: Compiler, environ: Environ, cache: ProbeCache) -> Toolkit:
        return Toolkit(self, compiler, **nvcc.inspect(compiler, cxx, environ, cache))

    def variant(self, version: str) -> str:
        return f"cu{version.replace('.', '')}"

    def project_options(self, settings: Inputs) -> tuple[str, ...]:
        return settings.cuda_flags

    def compile_options(
        self, architectures: Iterable[str], host_options: Iterable[str], *, uses_aten: bool
    ) -> list[str]:
        return [
            *(f"-Xcompiler={option}" for option in host_options),
            *archs.nvcc_flags(architectures),
            "-Xfatbin=-compress-all",
            *(_ATEN_OPTIONS if uses_aten else ()),
        ]

    def is_relocatable(self, options: Sequence[str], variables: Environ) -> bool:
        last, first = (variables.get(name, "") for name in nvcc.EXTRA_OPTION_VARIABLES)
        return spelling.is_relocatable([first, *options, last])

    def device_link_options(
        self, architectures: Iterable[str], options: Sequence[str]
    ) -> list[str]:
        found = spelling.for_device_link([*archs.nvcc_flags(architectures), *options])
        return [*found, "-Xfatbin=-compress-all"]

    def defines(self, *, uses_aten: bool) -> list[str]:
        # torch's C headers declare their CUDA functions under this macro.
        return [] if uses_aten else ["USE_CUDA"]

    def cmake_variables(self, toolkit: Toolkit, variables: Environ) -> dict[str, str]:
        # NVIDIA's pip packages keep the runtime in lib/, though their nvcc looks in lib64/.
        searched = (f"{toolkit.folder}/lib", variables.get("LIBRARY_PATH"))
        return {
            "CMAKE_CUDA_COMPILER": toolkit.compiler,
            "CMAKE_CUDA_HOST_COMPILER": toolkit.host_compiler,
            "CMAKE_CUDA_ARCHITECTURES": "OFF",
            "CUDA_TOOLKIT_ROOT_DIR": toolkit.folder,  # for find_package(Torch)
            "ENV{LIBRARY_PATH}": os.pathsep.join(filter(None, searched)),
        }

    def code_for(self, architecture: str) -> set[str]:
        return {architecture, architecture.removesuffix(archs.PTX)}

    def serves(self, architecture: str, gpu: str) -> bool:
        return runs_on(architecture, release_of(gpu))

    def release_versions(self, *, uses_aten: bool) -> list[str]:
        pinned = defaults.table("cuda")
        return [pinned["toolkit-of-default-torch"]] if uses_aten else [*pinned["release-toolkits"]]

    def pip_packages(self, version: str) -> list[str]:
        has_nvcc = release_of(version)[0] >= 13  # earlier packages of that name hold only ptxas
        return [f"cuda-toolkit[nvcc,cccl,cudart,crt,nvvm]=={version}.*"] * has_nvcc

    def conda_packages(self, version: str) -> list[str]:
        return [f"cuda-version={version}", "cuda-nvcc-impl", "cuda-cuobjdump"]

    def variables_to_choose(self, folder: str) -> dict[str, str]:
        return {"CUDA_HOME": folder, "CUDACXX": f"{folder}/bin/nvcc"}
