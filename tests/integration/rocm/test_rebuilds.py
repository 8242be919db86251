"""Translated sources, with the real hipcc and torch's own hipify."""

import os
import shutil

import pytest

from harness import Project, need
from integration.rebuilds.support import EXPORT, cache_counts, compiled, steps, tree, write
from integration.rocm.support import code_objects

pytestmark = pytest.mark.slow


def test_an_edit_compiles_only_what_includes_it(project, call):
    before = tree(project.root / "gpu")
    assert "hipcc was found and torch is a ROCm build" in project.rebuild().output
    assert tree(project.root / "gpu") == before
    assert (call(project, "factor"), call(project, "shared")) == (21, 1)
    assert not call(project, "launches") or os.path.exists("/dev/kfd")
    assert steps(project.rebuild()) == {}
    os.utime(project.root / "gpu/include/factor.cuh")
    assert compiled(project.rebuild()) == []

    write(project.root / "gpu/include/factor.cuh", "constexpr int kFactor = 30;\n", "old")
    result = project.rebuild()
    assert compiled(result) == ["gpu/kernel.cu"]
    assert steps(result)["compile gpu/kernel.cu"] == "gpu/include/factor.cuh changed"
    write(project.root / "gpu/include/shared.h", "constexpr int kShared = 2;\n", "unchanged")
    assert compiled(project.rebuild()) == ["gpu/host.cpp", "gpu/kernel.cu"]
    assert (call(project, "factor"), call(project, "shared")) == (32, 2)

    # clang leaves this one out of its list of what it read.
    earlier = code_objects(project.root / "src/demo/_gpu.so")
    project.write("gpu/include/on_device.h", "#define ON_DEVICE 12345\n")
    assert compiled(project.rebuild()) == ["gpu/kernel.cu"]
    assert code_objects(project.root / "src/demo/_gpu.so") != earlier


def test_headers_that_come_and_go_and_a_damaged_copy(project, call):
    project.rebuild()
    project.write("gpu/shared.h", '#include "../more/value.h"\n')
    project.write("more/value.h", "constexpr int kShared = 5 + cudaSuccess;\n")
    project.rebuild()
    assert (call(project, "factor"), call(project, "shared")) == (25, 5)

    (project.root / "gpu/shared.h").unlink()
    project.rebuild()
    assert (call(project, "factor"), call(project, "shared")) == (21, 1)

    next(project.root.glob("build/**/translated/**/shared.h")).write_text("int kShared = 9;")
    project.rebuild()
    assert call(project, "shared") == 1

    (project.root / "gpu/include/shared.h").unlink()
    assert "shared.h was not found" in project.rebuild(expect=1).output


def test_another_checkout_hits_the_cache_and_gets_the_same_bytes(project, tmp_path):
    need("ccache")
    others = [Project(shutil.copytree(project.root, tmp_path / n), project.python) for n in "ab"]
    project.rebuild()
    assert cache_counts(others[0].rebuild())[1] == 0
    others[1].rebuild(USE_CCACHE=0)
    assert len({(item.root / "src/demo/_gpu.so").read_bytes() for item in (project, *others)}) == 1


def test_errors_name_the_users_file_and_line(project):
    project.edit("gpu/kernel.cu", "return cudaGetLastError()", "return misspelt()")
    project.write("gpu/include/factor.cuh", "\n\nconstexpr int kFactor = unknown;\n")
    output = project.rebuild(expect=1).output
    assert f"{project.root}/gpu/kernel.cu:13:10: error" in output
    assert f"{project.root}/gpu/include/factor.cuh:3:25: error" in output
    assert "translated/" not in output


def test_min_and_max_keep_their_types(project, call):
    project.write(
        "gpu/sizes.cu",
        "#include <algorithm>\n"
        "__global__ void clamp(long* data) { data[0] = std::min(data[0], data[1]); }\n"
        f"{EXPORT} int high() {{ return std::min(5L << 40, std::max(3L << 40, 1L)) >> 40; }}\n",
    )
    project.rebuild()
    assert call(project, "high") == 3


def test_hip_files_and_options_for_rocm_alone(project, call):
    text = f"#include <hip/hip_runtime.h>\n{EXPORT} int own() {{ return sizeof(TEXT) + ONLY; }}\n"
    project.write("gpu/own.hip", text)
    project.configure(
        "libraries",
        "demo._gpu",
        sources=["gpu/own.hip"],
        defines=["TEXT=\"a, 'b' $c\""],
        cuda_flags=["--use_fast_math"],
        rocm_flags=["-DONLY=100"],
    )
    project.rebuild(PYTORCH_ROCM_ARCH="gfx90a:xnack-")
    assert call(project, "own") == 110
    assert "demo._gpu" not in project.info(USE_ROCM=0)["libraries"]


def test_the_flag_and_the_compiler(project, target, tmp_path):
    refusal = project.rebuild(PYTORCH_ROCM_ARCH="gfx950", expect=2).stderr
    assert "gfx950, which hipcc 5.7 cannot build" in refusal
    assert "$ROCM_HOME" in project.rebuild(USE_ROCM=1, ROCM_HOME=tmp_path, expect=2).stderr
    assert "are both on" in project.rebuild(USE_ROCM=1, USE_CUDA=1, expect=2).stderr
    shown = project.opforge("info", ROCM_HOME=tmp_path).output
    assert "torch is a ROCm build, but gets no GPU code (no hipcc was found)" in shown
    assert "off (the target's torch is a ROCm build)" in shown
    assert project.info(ROCM_HOME="", ROCM_PATH=os.environ["ROCM_HOME"])["rocm_archs"] == ["gfx942"]

    project.write("trap/bin/hipcc", f"#!/bin/sh\ntouch {tmp_path}/called\n")
    (project.root / "trap/bin/hipcc").chmod(0o755)
    trap = {"ROCM_HOME": project.root / "trap", "PYTORCH_ROCM_ARCH": "nonsense"}
    assert project.info(USE_ROCM=0, **trap)["variant"] == "cpu"
    assert Project(project.root, target).info(**trap)["variant"] == "cpu"
    assert not (tmp_path / "called").exists()
    assert "does not work as hipcc" in project.rebuild(expect=2, **trap).stderr


def test_cmake_code_that_knows_only_cuda_is_refused(project):
    project.write("CMakeLists.txt", "if(USE_CUDA)\nendif()")
    project.configure(cmake="CMakeLists.txt")
    assert "have it test USE_ROCM too" in project.rebuild(expect=2).stderr
    project.write("CMakeLists.txt", "if(USE_CUDA OR USE_ROCM)\nendif()")
    project.rebuild()


def test_a_script_around_hipcc_that_reads_its_options_from_a_file(project, call, rocm_home):
    (home := project.root.with_name("rocm") / "bin").mkdir(parents=True)
    for path in (*rocm_home.iterdir(), *(rocm_home / "bin").iterdir()):
        if path.name not in ("bin", "hipcc"):
            (home.parent / path.relative_to(rocm_home)).symlink_to(path)
    (home / "hipcc").write_text(f'#!/bin/sh\nexec {rocm_home}/bin/hipcc $(cat "$0.options") "$@"\n')
    (home / "hipcc").chmod(0o755)
    project.write("gpu/include/factor.cuh", "constexpr int kFactor = FACTOR;\n")
    for value in (1, 2):
        (home / "hipcc.options").write_text(f"-DFACTOR={value}")
        project.rebuild(ROCM_HOME=home.parent)
        assert call(project, "factor") == value + 1
    assert "Up to date" in project.rebuild(ROCM_HOME=home.parent).output
