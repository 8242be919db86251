"""The generated CMakeLists.txt. CMake itself reads it, with each command replaced by a recorder."""

import os
import random
import re

import pytest

from harness import run
from imagined_machine import NVCC, plan_for
from opforge.base.errors import ConfigError
from opforge.compile import programs
from opforge.compile.cmake import lists, syntax

RECORDER = """
function(record name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "")
  string(JOIN "\t" line ${name} ${given_UNPARSED_ARGUMENTS})
  message("${line}")
endfunction()
"""


def as_cmake_reads(text, folder):
    """Each command as a list: its name, then the arguments that CMake makes of its text."""
    (folder / "read.cmake").write_text(RECORDER + re.sub(r"(?m)^(\w+)\(", r"record(\1 ", text))
    output = run(programs.find("cmake", os.environ), "-P", folder / "read.cmake").stderr
    return [line.split("\t") for line in output.removesuffix("\n").split("\n")]


@pytest.fixture
def commands(project, tmp_path):
    return lambda **machine: as_cmake_reads(lists.render(plan_for(project, **machine)), tmp_path)


def arguments_of(commands, *start):
    return [command[len(start) :] for command in commands if command[: len(start)] == [*start]]


def test_a_library(project, commands):
    found, root = commands(), project.root
    assert ["project", "extension", "LANGUAGES", "CXX"] in found
    assert [
        "_opforge_add_library",
        "demo._C",
        "package/demo/_C.so",
        "$ORIGIN/../torch/lib",
    ] in found
    sources = ["SOURCES", f"{root}/csrc/answer.cpp", "ISA_SOURCES"]
    assert arguments_of(found, "opforge_target_sources", "demo._C") == [sources]
    folders = ["PRIVATE", f"{root}/csrc/include", "runtime"]
    assert arguments_of(found, "target_include_directories", "demo._C") == [folders]


@pytest.mark.parametrize(
    ("machine", "levels"), [("x86_64", ["baseline", "avx2", "avx512"]), ("aarch64", ["baseline"])]
)
def test_the_platform_decides_the_instruction_sets(commands, machine, levels):
    assert arguments_of(commands(machine=machine), "set", "OPFORGE_ISA_LEVELS") == [levels]


def test_only_a_gpu_library_gets_the_toolkit_and_the_stand_in_for_torch(project, commands):
    project.write("gpu/kernel.cu", "")
    project.configure("libraries", "demo._gpu", sources=["gpu/*.cu"])
    assert not [command for command in commands() if "cuda" in command[0]]
    found = commands(toolkit=NVCC)
    assert ["set", "CMAKE_CUDA_COMPILER", NVCC.compiler] in found
    assert arguments_of(found, "_opforge_use_cuda") == [["demo._gpu"]]
    assert arguments_of(found, "_opforge_link_torch_cuda_stub") == [["demo._gpu"]]
    (included,) = arguments_of(found, "include")[-1]
    assert included in lists.runtime_files(plan_for(project, toolkit=NVCC))


def test_a_projects_own_cmake_runs_after_the_targets_and_sees_the_flags(project, commands):
    assert not arguments_of(commands(), "set", "USE_FAST")
    project.write("CMakeLists.txt", "")
    project.configure(cmake="CMakeLists.txt")
    project.configure("tests", "check", sources=["csrc/*.cpp"])
    found = commands(given={"USE_FAST": "1"})
    assert ["set", "USE_FAST", "1"] in found
    last = ["add_subdirectory", "_opforge_hand_over", "_opforge_register_test"]
    assert [command[0] for command in found[-3:]] == last


def test_paths_in_link_flags_are_relative_to_the_project(project, commands):
    project.write("vendor/libx.a", "")
    flags = ["vendor/libx.a", "-Lvendor", "-lm", "-Wl,-rpath,$ORIGIN"]
    project.configure("libraries", "demo._C", link_flags=flags)
    ((text,),) = arguments_of(commands(), "target_link_libraries", "demo._C", "PRIVATE")
    vendor = project.root / "vendor"
    assert text == f"-Wl,-L. {vendor}/libx.a -L{vendor} -lm '-Wl,-rpath,$$ORIGIN'"


def test_any_text_is_refused_or_reaches_cmake_unchanged(tmp_path):
    generator = random.Random(1)
    pieces = [*"\"'\\$#@;(){}[]<>, \n=a", "${A}", "$ENV{HOME}", "[[", "]]", "é"]
    accepted = {}
    for _ in range(3000):
        text = "".join(generator.choices(pieces, k=generator.randint(1, 6)))
        try:
            accepted[text] = syntax.command("show", text)
        except ConfigError:
            continue
    script = 'function(show)\n  message("${ARGC} ${ARGV0}")\nendfunction()\n'
    (tmp_path / "show.cmake").write_text(script + "\n".join(accepted.values()), encoding="utf-8")
    shown = run(programs.find("cmake", os.environ), "-P", tmp_path / "show.cmake").stderr
    assert len(accepted) > 500
    assert shown.splitlines() == [f"1 {text}" for text in accepted]


@pytest.mark.parametrize("name", ["a;b", "a$b", "a|b", "a[b"])
def test_a_source_that_cmake_cannot_name_is_refused(project, name):
    project.write(f"csrc/{name}.cpp", "")
    with pytest.raises(ConfigError, match="CMake cannot cope"):
        lists.render(plan_for(project))
