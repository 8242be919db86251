"""NVIDIA's GPUs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from opforge.base import defaults
from opforge.base.context import Context, Environ
from opforge.base.errors import BuildError, ConfigError
from opforge.base.versions import release_of
from opforge.inputs.probe_cache import ProbeCache
from opforge.project.settings import Group, Inputs
from opforge.toolchain.accelerators.cuda import architectures as archs
from opforge.toolchain.accelerators.cuda import fatbin, libraries, nvcc
from opforge.toolchain.accelerators.cuda import options as spelling
from opforge.toolchain.accelerators.interface import TORCH_STUB, Accelerator, GpuLibraries, Toolkit
from opforge.toolchain.compiler import Compiler
from opforge.toolchain.platforms.interface import Platform
from opforge.toolchain.target import Target, Torch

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
    driver_option = "-lcuda"
    runs_on = "GPU with a driver for CUDA {major} or newer"

    def cross_obstacle(self, platform: Platform, version: str | None = None) -> str | None:
        from opforge.toolchain.accelerators.cuda import cross

        return cross.obstacle(platform, version)

    def cross_toolkit(
        self, toolkit: Toolkit, target: Target, link_options: Iterable[str], context: Context
    ) -> Path:
        from opforge.toolchain.accelerators.cuda import cross

        return cross.toolkit_folder(toolkit, target, link_options, context)

    def locate_compiler(self, target: Target, environ: Environ) -> str | None:
        return nvcc.locate(target, environ)

    def compiler_not_found(self, environ: Environ) -> ConfigError:
        return nvcc.not_found(environ)

    def inspect(self, compiler: str, cxx: Compiler, environ: Environ, cache: ProbeCache) -> Toolkit:
        return Toolkit(self, compiler, **nvcc.inspect(compiler, cxx, environ, cache))

    def find_local_gpus(self, environ: Environ, cache: ProbeCache) -> list[str]:
        return nvcc.local_gpus(environ, cache)

    def find_libraries(self, toolkit: Toolkit, target: Target) -> GpuLibraries:
        return libraries.find(toolkit, target)

    def check_fits_aten(self, toolkit: Toolkit, torch: Torch) -> None:
        its_own = self.version_in(torch)
        if its_own is None or release_of(its_own)[0] != release_of(toolkit.version)[0]:
            raise ConfigError(
                'with abi = "aten", nvcc and torch must have the same major CUDA version',
                f"nvcc:  CUDA {toolkit.version} ({toolkit.compiler})",
                f"torch: {f'CUDA {its_own}' if its_own else 'a CPU build'} ({torch.version})",
                fix="install a matching torch, set CUDA_HOME to a matching toolkit, "
                "or set USE_CUDA=0",
            )

    def parse_architectures(self, text: str, toolkit: Toolkit) -> tuple[str, ...]:
        return archs.parse(text, toolkit.architectures, toolkit.version)

    def wheel_architectures(self, toolkit: Toolkit) -> tuple[str, ...]:
        return archs.broad(toolkit.architectures)

    def local_architectures(self, gpus: Iterable[str], toolkit: Toolkit) -> tuple[str, ...]:
        return archs.local(gpus, toolkit.architectures)

    def own_architectures(self, settings: Group, where: str) -> tuple[str, ...]:
        return archs.parse_own(settings.cuda_archs, where)

    def fit_architectures(
        self, own: Sequence[str], wanted: Iterable[str], toolkit: Toolkit
    ) -> tuple[str, ...]:
        return archs.fit(own, list(wanted), toolkit.architectures)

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
            "--objdir-as-tempdir",  # or the object names a temporary file, with a process id in it
            *(_ATEN_OPTIONS if uses_aten else ()),
        ]

    def preprocessor_options(self, words: Sequence[str]) -> list[str]:
        return list(spelling.for_preprocessor(words))

    def is_relocatable(self, options: Sequence[str], variables: Environ) -> bool:
        last, first = (variables.get(name, "") for name in nvcc.EXTRA_OPTION_VARIABLES)
        return spelling.is_relocatable([first, *options, last])

    def device_link_options(
        self, architectures: Iterable[str], options: Sequence[str]
    ) -> list[str]:
        found = spelling.for_device_link([*archs.nvcc_flags(architectures), *options])
        return [*found, "-Xfatbin=-compress-all", "--objdir-as-tempdir"]

    def explain_failure(self, output: str) -> BuildError | None:
        return libraries.explain_failure(output)

    def defines(self, *, uses_aten: bool) -> list[str]:
        # torch's C headers declare their CUDA functions under this macro.
        return [] if uses_aten else ["USE_CUDA"]

    def aten_libraries(self) -> list[str]:
        return ["-lc10_cuda", "-ltorch_cuda"]

    def cmake_variables(self, toolkit: Toolkit, variables: Environ) -> dict[str, str]:
        # NVIDIA's pip packages keep the runtime in lib/, though their nvcc looks in lib64/.
        searched = (f"{toolkit.folder}/lib", variables.get("LIBRARY_PATH"))
        return {
            "CMAKE_CUDA_COMPILER": toolkit.compiler,
            "CMAKE_CUDA_HOST_COMPILER": toolkit.host_compiler,
            "CMAKE_CUDA_ARCHITECTURES": "OFF",
            "ENV{LIBRARY_PATH}": os.pathsep.join(filter(None, searched)),
        }

    def architectures_in(self, section: bytes) -> set[str]:
        return set(fatbin.architectures(section))

    def code_for(self, architecture: str) -> set[str]:
        return {architecture, architecture.removesuffix(archs.PTX)}

    def release_versions(self, *, uses_aten: bool) -> list[str]:
        pinned = defaults.table("cuda")
        return [pinned["toolkit-of-default-torch"]] if uses_aten else [*pinned["release-toolkits"]]

    def conda_packages(self, version: str) -> list[str]:
        return [f"cuda-version={version}", "cuda-nvcc-impl", "cuda-cuobjdump"]

    def newest_gcc(self, version: str) -> int | None:
        limits: dict[str, int] = defaults.table("cuda")["newest-gcc"]
        reached = (gcc for first, gcc in limits.items() if release_of(first) <= release_of(version))
        return max(reached, default=None)

    def conda_libraries(self, link_options: Iterable[str]) -> dict[str, str]:
        return libraries.conda_packages(link_options)

    def variables_to_choose(self, folder: str) -> dict[str, str]:
        return {"CUDA_HOME": folder, "CUDACXX": f"{folder}/bin/nvcc"}
