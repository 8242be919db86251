"""Options that time has broken are corrected, and each change is said."""

import pytest

from imagined_machine import NVCC, plan_for, torch
from opforge.base.errors import ConfigError
from opforge.compile.diagnosis import diagnose
from opforge.plan.corrections import corrected
from opforge.setup_py.failures import TERMS

OLDEST_PTX = "--generate-code=arch=compute_75,code=compute_75"
AMPERE = "-gencode=arch=compute_80,code=sm_80"


def correct(project, text, version="2.14.0", uses_aten=True):
    toolchain = plan_for(project, target_torch=torch(version)).toolchain._replace(toolkit=NVCC)
    words, notes = corrected(text.split(), toolchain, "setup.py", uses_aten=uses_aten)
    assert bool(notes) == (words != text.split())
    return " ".join(words)


@pytest.mark.parametrize(
    ("version", "given", "expected"),
    [
        ("2.13.0", "-O2 -std=c++14", "-O2 -std=c++17"),
        ("2.13.0", "-std c++17", "-std c++17"),
        ("2.14.0", "-std=gnu++1z", "-std=gnu++20"),
        ("2.14.0", "--std c++11 -Xcompiler -O2,-std=c++14", "-std=c++20 -Xcompiler -O2,-std=c++20"),
        ("2.14.0", "-std=c++23", "-std=c++23"),
        ("2.14.0", "-std=c11", "-std=c11"),
    ],
)
def test_the_standard_rises_to_what_torch_needs(project, version, given, expected):
    assert correct(project, given, version) == expected
    assert correct(project, given, version, uses_aten=False) == given


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (f"-gencode arch=compute_30,code=sm_30 {AMPERE}", AMPERE),
        (f"-gencode=arch=compute_70,code=compute_70 {AMPERE}", f"{AMPERE} {OLDEST_PTX}"),
        ("-arch=sm_60 -O2", f"-O2 {OLDEST_PTX}"),
        ("-gencode=arch=compute_30,code=sm_30", None),
        (f"-gencode=arch=compute_130,code=sm_130 {AMPERE}", None),
        ("-arch=native", None),
    ],
)
def test_dropped_architectures_go_if_some_gpu_remains(project, given, expected):
    assert correct(project, given) == (expected or given)


def test_a_project_with_settings_is_corrected_too(project):
    project.write("csrc/kernel.cu", "")
    project.configure(abi="aten")
    library = {"sources": ["csrc/*"], "cxx_flags": ["-std=c++14"]}
    project.configure("libraries", "demo._C", **library)
    machine = {"toolkit": NVCC, "target_torch": torch("2.14.0", cuda="13.0")}
    plan = plan_for(project, given={"TORCH_CUDA_ARCH_LIST": "6.0 8.0", "DEBUG": "1"}, **machine)
    options = plan.libraries[0].recipe.compile_options
    assert (plan.architectures.names, options["CXX"][-1]) == (("8.0",), "-std=c++20")
    assert "-lineinfo" in options["CUDA"]
    assert plan.warnings == (
        "TORCH_CUDA_ARCH_LIST asks for 6.0, which nvcc 13.0 has dropped; building the rest",
        "'demo._C' asks for C++14; using C++20, which torch 2.14.0 needs",
    )
    with pytest.raises(ConfigError, match="cannot build"):
        plan_for(project, given={"TORCH_CUDA_ARCH_LIST": "6.0"}, **machine)


@pytest.mark.parametrize(
    "output",
    [
        "a.cpp:1: fatal error: mine.h: No such file or directory",
        "a.cpp:1: fatal error: THC/THC.h: No such file or directory",
        "a.cpp:1: fatal error: Python.h: No such file or directory",
        "a.cu:1: fatal error: cublas_v2.h: No such file or directory",
        "ld: cannot find -lmine",
        "ptxas fatal: Unresolved extern function 'f'",
        "nvcc fatal : Unsupported gpu architecture 'compute_30'",
        *(f"undefined reference to `{name}'" for name in ("f", "GOMP_x", "at::f", "cudaFree")),
    ],
)
def test_a_fix_names_no_setting_that_the_project_cannot_have(output):
    own, of_setup_py = diagnose([], output).fix, diagnose([], output, TERMS).fix
    assert "first error" not in own
    assert "$" not in own + of_setup_py
    keys = ("-flags", "-dirs", "when =", "abi =", "python-module", "pyproject")
    assert not [key for key in keys if key in of_setup_py]
