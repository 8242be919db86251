"""The compiler and linker options of each library and test."""

import os

from opforge.plan.planning import Binary, BuildPlan
from opforge.project import flags, model
from opforge.project.validation import release_of
from opforge.toolchain.accelerators.cuda import architectures as cuda_archs
from opforge.toolchain.compiler import split_words

_NEWEST_TORCH_WITH_CXX17_STABLE_HEADERS = (2, 16)
_SANITIZERS = {"USE_ASAN": "address", "USE_UBSAN": "undefined"}
# ATen's own half types clash with CUDA's implicit conversions.
_ATEN_NVCC_FLAGS = (
    "--expt-relaxed-constexpr",
    *(f"-D__CUDA_NO_{name}__" for name in ("HALF_OPERATORS", "HALF_CONVERSIONS")),
    *(f"-D__CUDA_NO_{name}__" for name in ("HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")),
)

AnyBinary = Binary[model.Binary]


def cxx_standard(plan: BuildPlan) -> int:
    torch = plan.machine.target.torch
    known = release_of(torch.version) <= _NEWEST_TORCH_WITH_CXX17_STABLE_HEADERS
    return 17 if known and plan.project.settings.abi == "stable" else torch.cxx_standard


def abi_define(plan: BuildPlan) -> str:
    project = plan.project
    if project.min_torch and project.settings.abi == "stable":
        major, minor = release_of(project.min_torch)
        return f"TORCH_TARGET_VERSION=0x{major:02x}{minor:02x}000000000000"
    return f"_GLIBCXX_USE_CXX11_ABI={int(plan.machine.target.torch.cxx11_abi)}"


def torch_libraries(plan: BuildPlan) -> list[str]:
    names = ["-ltorch_cpu", *(["-lc10", "-ltorch"] if plan.project.settings.abi == "aten" else [])]
    return [",".join(["-Wl,--push-state,--as-needed", *names, "--pop-state"])]


def for_language(plan: BuildPlan, binary: AnyBinary, language: str) -> list[str]:
    """Later options win, so the user's come last."""
    variables, settings = plan.machine.variables, binary.settings
    common = [*_optimization(plan), *(f"-D{define}" for define in _defines(plan, binary))]
    hidden = ["-fvisibility=hidden"] if plan.project.settings.abi == "stable" else []
    if language == "CUDA":
        return [
            *common,
            *(f"-Xcompiler={flag}" for flag in hidden),
            *cuda_archs.nvcc_flags(plan.cuda_archs),
            "-Xfatbin=-compress-all",
            "--objdir-as-tempdir",  # or the object names a temporary file, with a process id in it
            *(_ATEN_NVCC_FLAGS if plan.project.settings.abi == "aten" else ()),
            *settings.cuda_flags,
            *split_words("CUDAFLAGS", variables),
        ]
    written = [f for f in settings.cxx_flags if language == "CXX" or not f.startswith("-std=")]
    return [
        *common,
        *hidden,
        *_sanitizers(plan),
        *_path_maps(plan),
        *written,
        *split_words("CPPFLAGS", variables),
        *split_words(f"{language}FLAGS", variables),
    ]


def for_linker(plan: BuildPlan, binary: AnyBinary) -> list[str]:
    options = _sanitizers(plan)
    is_module = isinstance(binary.settings, model.Library) and binary.settings.python_module
    if not is_module and not options:  # those two take symbols from the process that loads them
        options.append("-Wl,--no-undefined")
    return options


def link_libraries(plan: BuildPlan, binary: AnyBinary) -> list[str]:
    """What must follow the objects on the linker's command line."""
    found = []
    if plan.project.settings.abi == "aten" and isinstance(binary.settings, model.Library):
        found += ["-ltorch_python"] if binary.settings.is_tied_to_python else []
        found += ["-lc10_cuda", "-ltorch_cuda"] if binary.uses_cuda else []
    written = [*binary.settings.link_flags, *split_words("LDFLAGS", plan.machine.variables)]
    if plan.uses_openmp(binary):
        written = [word for word in written if word not in ("-fopenmp", "-lgomp")]
        written.append(_openmp_runtime(plan, binary))
    return [*found, *written]


def _openmp_runtime(plan: BuildPlan, binary: AnyBinary) -> str:
    """A second runtime would have its own threads, and ignore `torch.set_num_threads`.

    Some releases of torch rename theirs, so a stable library must ask for the common name.
    """
    machine = plan.machine
    is_bound = plan.project.settings.abi == "aten" and isinstance(binary.settings, model.Library)
    bundled = machine.target.torch.openmp
    return bundled if bundled and is_bound and machine.cxx.family == "gcc" else "-fopenmp"


def _optimization(plan: BuildPlan) -> list[str]:
    return ["-O0", "-g"] if plan.flags["DEBUG"].on else ["-O3", "-DNDEBUG"]


def _sanitizers(plan: BuildPlan) -> list[str]:
    chosen = [f"-fsanitize={kind}" for flag, kind in _SANITIZERS.items() if plan.flags[flag].on]
    return (
        [*chosen, "-fno-sanitize-recover=all", "-fno-omit-frame-pointer", "-g1"] if chosen else []
    )


def _defines(plan: BuildPlan, binary: AnyBinary) -> list[str]:
    settings = binary.settings
    defines = [f"{n}={int(s.on)}" for n, s in plan.flags.items() if n not in flags.BUILT_IN]
    defines.append(abi_define(plan))
    if binary.uses_cuda and plan.project.settings.abi == "stable":
        defines.append("USE_CUDA")  # torch's C headers declare their CUDA functions under it
    if isinstance(settings, model.Library) and settings.python_module:
        defines.append(f"TORCH_EXTENSION_NAME={binary.name.rpartition('.')[2]}")
        defines.append("TORCH_API_INCLUDE_EXTENSION_H")
        defines += ["Py_LIMITED_API=0x030B0000"] if settings.python_module == "abi3" else []
    return [*defines, *settings.defines]


def _path_maps(plan: BuildPlan) -> list[str]:
    """Paths in a binary are relative to the project, so its bytes depend on no folder's name."""
    root, build = plan.project.root, plan.build_dir
    as_the_launcher_writes_it = os.path.relpath(root, build)
    maps = (f"{root}/=", f"{as_the_launcher_writes_it}/=", f"{build}=.", f"{build}/=")
    return [f"-ffile-prefix-map={mapping}" for mapping in maps]
