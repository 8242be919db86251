"""What a project's own CMakeLists.txt sets for its directory reaches opforge's targets."""

import json
import shutil

import pytest

from harness import Project

pytestmark = pytest.mark.slow

EXPORT = 'extern "C" __attribute__((visibility("default")))'
MACROS = ("PLAIN", "OTHER", "DEFINED", "OPTION", "FLAG", "RELEASE", "SOURCE", "__FAST_MATH__")
CHECKS = "".join(f"#ifndef {name}\n#error {name}\n#endif\n" for name in MACROS)


@pytest.fixture
def project(demo):
    demo.configure(cmake="CMakeLists.txt")
    return demo


def test_every_kind_of_option_arrives(project):
    code = f"#include <found.h>\n{CHECKS}static_assert(__cplusplus >= 202002);\n"
    for name in ("wide.cpp", "csrc/grouped.cpp"):
        project.write(name, code)
    project.write("csrc/answer.cpp", f"""{code}int part();
        {EXPORT} int answer() {{ volatile double tiny = 1e-310; return tiny * 2 > 0 ? part() : 0; }}
    """)  # fmt: skip
    project.write("more/found.h", "")
    project.write("part.cpp", "int part() { return 42; }")
    project.write("CMakeLists.txt", """
        add_library(part STATIC part.cpp)
        add_definitions(-DPLAIN "-std=c++14 -D OTHER")
        add_compile_definitions(DEFINED)
        add_compile_options(-DOPTION -std=c++17)
        include_directories(more)
        link_libraries(part)
        add_link_options(LINKER:--defsym=first=answer)
        string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,--defsym=second=answer")
        string(APPEND CMAKE_CXX_FLAGS " -DFLAG -ffast-math")
        set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DRELEASE")
        set(CMAKE_CXX_STANDARD 20)
        set_source_files_properties(wide.cpp csrc/answer.cpp csrc/grouped.cpp
          PROPERTIES COMPILE_DEFINITIONS SOURCE)
    """)  # fmt: skip
    groups = {"own": {"sources": ["csrc/grouped.cpp"]}}
    project.configure("libraries", "demo._C", isa_sources=["wide.cpp"], groups=groups)
    project.rebuild()
    assert [project.call(name) for name in ("answer", "first", "second")] == [42] * 3
    for entry in json.loads((project.root / "build/compile_commands.json").read_text()):
        assert [word for word in entry["command"].split() if word.startswith("-O")] == ["-O1"]
    assert "Up to date" in project.rebuild().output


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("add_subdirectory(below)", "reach no target"),
        ("opforge_target_sources(demo._C SOURCES below/a.c)", "its language is off"),
        ("target_sources(demo._C PRIVATE below/a.cu)", "its language is off"),
    ],
)
def test_what_cmake_would_drop_is_refused(project, code, complaint):
    for suffix in ("c", "cu", "cpp"):
        project.write(f"below/a.{suffix}", "")
    below = "opforge_target_sources(demo._C SOURCES a.cpp)\nadd_compile_options(-DFAST)"
    project.write("below/CMakeLists.txt", below)
    project.write("CMakeLists.txt", code)
    assert complaint in " ".join(project.rebuild(expect=1).stderr.split())


def test_a_library_must_get_some_code(project, tmp_path):
    project.configure("libraries", "demo._C", sources=[])
    project.write("core.cpp", f"{EXPORT} int answer() {{ return 42; }}")
    linked = "target_link_libraries(demo._C PRIVATE core)"
    for code in ("add_library(core SHARED core.cpp)", f"add_library(core core.cpp)\n{linked}"):
        project.write("CMakeLists.txt", code)
        assert "none of the project's code" in project.opforge("wheel", expect=2).stderr
    for kind in ("OBJECT", "SHARED"):
        project.write("CMakeLists.txt", f"add_library(core {kind} core.cpp)\n{linked}")
        shutil.unpack_archive(project.wheel(), tmp_path / kind, "zip")
        assert Project(tmp_path / kind, None).call(library="demo/_C.so") == 42


def test_native_code_is_refused_only_where_it_enters_a_wheel(project):
    project.write("part.cpp", "")
    project.write("CMakeLists.txt", """
        add_library(part STATIC part.cpp)
        target_compile_options(part PRIVATE -march=native)
        if(USE_FAST)
          target_link_libraries(demo._C PRIVATE part)
        endif()
    """)  # fmt: skip
    project.wheel()
    output = project.opforge("wheel", expect=2, USE_FAST=1).stderr
    assert "-march=native is in the command for part.cpp" in output
