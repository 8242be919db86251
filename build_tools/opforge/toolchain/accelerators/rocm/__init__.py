"""AMD's GPUs. They get the CUDA sources, translated to HIP, and any that are written in HIP."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar

from opforge.base.context import Environ
from opforge.base.errors import BuildError, MissingInputError
from opforge.base.versions import release_of
from opforge.inputs.probe_cache import ProbeCache
from opforge.project.settings import Inputs
from opforge.runtime.gpus import runs_on_amd
from opforge.toolchain.accelerators.interface import (
    ANY_CODE,
    TORCH_STUB,
    Accelerator,
    GpuCode,
    Toolkit,
)
from opforge.toolchain.accelerators.rocm import architectures as archs
from opforge.toolchain.accelerators.rocm import hipcc
from opforge.toolchain.accelerators.rocm import options as spelling
from opforge.toolchain.compiler import Compiler
from opforge.toolchain.target import Torch

_CMAKE = Path(__file__).with_name("cmake")
# ATen's own half types clash with HIP's implicit conversions.
_ATEN_OPTIONS = ("-D__HIP_NO_HALF_OPERATORS__=1", "-D__HIP_NO_HALF_CONVERSIONS__=1")
_MATH = ("blas", "fft", "rand", "solver", "sparse")
_LIBRARIES = (
    *("amdhip64", "amd_comgr", "hsa-runtime64", "hsakmt", "hiprtc*", "MIOpen"),
    *("rccl", "rocm_smi64", "rocm-core", "rocprofiler-*", "roctracer64", "roctx64"),
    *("hipblaslt", "hipsparselt", *(prefix + name for prefix in ("hip", "roc") for name in _MATH)),
)


class Rocm(Accelerator):
    name = "rocm"
    title = "ROCm"
    flag = "USE_ROCM"
    architectures_option = "PYTORCH_ROCM_ARCH"
    compiler_name = "hipcc"
    source_suffixes = (".cu", ".hip")
    dispatch_key = "CUDA"  # a ROCm torch calls its GPUs "cuda"
    torch_version_name = "hip"
    stands_in_for = "USE_CUDA"
    hipifies = True
    home_variable = "ROCM_HOME"
    choosing_variables = ("ROCM_HOME", "ROCM_PATH")
    searched_places = "$ROCM_HOME (unset), the target's site-packages, PATH, conda, /opt/rocm"
    how_to_install = "install ROCm and set ROCM_HOME to its folder"

    language = "HIP"
    cmake_file = _CMAKE / "rocm.cmake"
    cmake_modules = (
        TORCH_STUB,
        *(_CMAKE / f"CMake{step}HIPCompiler.cmake" for step in ("Determine", "Test")),
        _CMAKE / "CMakeHIPInformation.cmake",
    )
    build_variables = ("HIPFLAGS",)
    variables_hidden_from_cmake = ()
    compiler_variables = hipcc.FOR_AMD

    torch_libraries = ("libtorch_hip.so*",)
    # A ROCm torch brings all of these, and a stream of its runtime means nothing to a copy.
    driver_libraries: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "ROCm": tuple(f"lib{name}.so*" for name in _LIBRARIES)
    }
    runtime_libraries = ()
    code_sections = (".hip_fatbin",)
    runs_on = "GPU under a torch for ROCm {major}"

    read_architectures = staticmethod(archs.read)
    wheel_architectures = staticmethod(archs.for_wheels)
    local_architectures = staticmethod(archs.local)
    fit_architectures = staticmethod(archs.fit)
    link_options = staticmethod(spelling.with_amds_libraries)

    def compiler_candidates(self, usual: list[str], sites: list[str]) -> list[str]:
        packaged = [f"{site}/_rocm_sdk_core/bin/hipcc" for site in sites]
        return [*packaged, *usual, "/opt/rocm/bin/hipcc"]

    def inspect(self, compiler: str, cxx: Compiler, environ: Environ, cache: ProbeCache) -> Toolkit:
        return Toolkit(
            self, compiler, cxx.command[0], **hipcc.inspect(compiler, cxx, environ, cache)
        )

    def find_local_gpus(self, environ: Environ, cache: ProbeCache) -> list[str]:
        return hipcc.local_gpus()

    def serves(self, architecture: str, gpu: str) -> bool:
        return runs_on_amd(architecture, gpu)

    def warning_for(self, torch: Torch, built: GpuCode | None, reason: str) -> str | None:
        its_own = release_of(self.version_in(torch) or "")[:1]
        if built is None or built.accelerator is not self:
            return (
                f"torch is a ROCm build, but gets no GPU code ({reason}); "
                "set USE_ROCM=1 to require it, or USE_ROCM=0 to build without"
            )
        if its_own != release_of(built.version)[:1]:
            return (
                f"this torch, a ROCm {its_own[0]} build, will not load code from hipcc "
                f"{built.version}; set ROCM_HOME to ROCm {its_own[0]}"
            )
        return None

    def variant(self, version: str) -> str:
        return f"rocm{version}"

    def project_options(self, settings: Inputs) -> tuple[str, ...]:
        return (*spelling.shared_with_nvcc(settings.cuda_flags), *settings.rocm_flags)

    def compile_options(
        self, architectures: Iterable[str], host_options: Iterable[str], *, uses_aten: bool
    ) -> list[str]:
        return [
            *host_options,
            *(f"--offload-arch={name}" for name in architectures),
            "-DHIP_ENABLE_WARP_SYNC_BUILTINS=1",
            *(_ATEN_OPTIONS if uses_aten else ()),
        ]

    def explain_failure(self, output: str) -> BuildError | None:
        if re.search(r"undefined (hidden )?(reference to .|symbol: )__hip_(fatbin|gpubin)", output):
            return BuildError(
                "opforge does not link relocatable device code for ROCm",
                fix="remove -fgpu-rdc, and define device functions in headers",
            )
        if feature := re.search(r"invalid target ID '(gfx\w+)(:[^']+)'", output):
            return BuildError(
                f"{feature[1]} cannot be built with {feature[2]}",
                fix=f"write {feature[1]} alone in {self.architectures_option}",
            )
        if header := re.search(r"'((?:thrust|hipcub|rocprim)/[^']+)' file not found", output):
            return MissingInputError(
                f"{header[1]} was not found in this ROCm",
                fix="install rocThrust and hipCUB there; torch's own headers include the first",
            )
        if "amdgcn-link command failed" in output and "undefined" in output:
            return BuildError(
                "device code calls a function that is not in its own file",
                fix="define the function in a header; ROCm builds have no device link",
            )
        return None

    def defines(self, *, uses_aten: bool) -> list[str]:
        # torch's C headers declare their GPU functions under USE_ROCM in a ROCm build of torch,
        # and under USE_CUDA in any other.
        as_in_torch = ["__HIP_PLATFORM_AMD__=1", "USE_ROCM=1", "HIPBLAS_V2"]
        return as_in_torch if uses_aten else [*as_in_torch, "USE_CUDA"]

    def cmake_variables(self, toolkit: Toolkit, variables: Environ) -> dict[str, str]:
        return {
            "CMAKE_HIP_COMPILER": toolkit.compiler,
            "OPFORGE_HIP_OPTIONS": shlex.join(toolkit.host_options),
            "OPFORGE_HIP_HEADERS": f"{toolkit.folder}/include",
            "OPFORGE_HIP_LIBRARIES": toolkit.library_folders[0],
        }

    def architectures_in(self, section: bytes) -> set[str]:
        from opforge.toolchain.accelerators.rocm import bundles

        found = {name for name, _ in bundles.code_objects(section)}
        return found | {ANY_CODE} if bundles.is_compressed(section) else found
