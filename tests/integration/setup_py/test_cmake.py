"""Projects whose own CMake builds them, through a setup.py or scikit-build-core."""

import json
import os
import re
import sys

import pytest

from harness import Project, members, opforge, run
from integration.rebuilds.support import compiled

pytestmark = pytest.mark.long

LISTS = """cmake_minimum_required(VERSION 3.21)
project(demo C)
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(sys.prefix)" OUTPUT_VARIABLE P)
option(FAST "" OFF)
file(READ number.txt number)
file(GLOB parts parts/*.c)
add_library(parts STATIC ${parts})
set_target_properties(parts PROPERTIES POSITION_INDEPENDENT_CODE ON)
add_custom_command(OUTPUT made.h DEPENDS made.in
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/made.in made.h)
Python_add_library(_C MODULE WITH_SOABI module.c made.h)
target_include_directories(_C PRIVATE ${CMAKE_BINARY_DIR})
target_compile_definitions(_C PRIVATE NUMBER=${number} FAST=$<BOOL:${FAST}>)
target_link_libraries(_C PRIVATE parts)
add_custom_command(TARGET _C POST_BUILD COMMAND ${CMAKE_STRIP} $<TARGET_FILE:_C>)
install(TARGETS _C DESTINATION demo)
install(FILES table.txt DESTINATION demo)
# MORE
"""
MODULE = """#include <Python.h>
#include "made.h"
int part(void);
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", NULL, -1};
PyMODINIT_FUNC PyInit__C(void) {
  PyObject* made = PyModule_Create(&module);
  PyModule_AddObject(made, "said", PyUnicode_FromFormat("%d %d %d %d", part(), NUMBER, MADE, FAST));
  return made;
}
"""
SETUP = """
import os, subprocess, sys
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Build(build_ext):
    def build_extension(self, extension):
        folder, options = self.build_temp, os.environ.get("CMAKE_ARGS", "").split()
        options += [f"-DCMAKE_INSTALL_PREFIX={os.path.abspath(self.build_lib)}"]
        os.makedirs(folder, exist_ok=True)
        subprocess.check_call(["cmake", os.getcwd(), *options], cwd=folder)
        subprocess.check_call(["cmake", "--build", folder])
        subprocess.check_call(["cmake", "--build", folder, "--target", "install"])

setup(name="demo", version="1.0", packages=["demo"], ext_modules=[Extension("demo._C", [])],
      cmdclass={"build_ext": Build})
"""
PYPROJECT = """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "demo"
version = "1.0"
"""
SLOW = pytest.mark.slow
BOTH = pytest.mark.parametrize("kind", ["setup.py", "scikit-build-core"])


@pytest.fixture(scope="session")
def scikit_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools") / "site-packages"
    run(sys.executable, "-m", "pip", "install", "--target", folder, "scikit-build-core")
    return folder


@pytest.fixture
def kind():
    return "setup.py"


@pytest.fixture
def demo(kind, tmp_path, own_target, request):
    project = Project(tmp_path / "my project", own_target)
    for name, text in {
        "CMakeLists.txt": LISTS,
        "module.c": MODULE,
        "parts/part.c": '#include "part.h"\nint part(void) { return PART; }',
        "parts/part.h": "#define PART 1",
        "number.txt": "1",
        "made.in": "#define MADE 1",
        "table.txt": "1",
        "demo/__init__.py": "",
    }.items():
        project.write(name, text)
    if kind == "scikit-build-core":
        project.write("pyproject.toml", PYPROJECT)
        site = next(own_target.parents[1].glob("lib/python*/site-packages"))
        (site / "tools.pth").write_text(str(request.getfixturevalue("scikit_build")))
    else:
        own = '"build/own"' if kind == "own folder" else "self.build_temp"
        project.write("setup.py", SETUP.replace("self.build_temp", own))
    return project


def rebuild(project, **more):
    return project.opforge("rebuild", "--explain", **more)


def said(project):
    return run(project.python, "-Bc", "import demo._C as m; print(m.said)", cwd="/").stdout.strip()


def said_after(project, **variables):
    rebuild(project, **variables)
    again = rebuild(project, **variables).output
    assert "Up to date" in again, again
    return said(project)


def write_with_an_old_time(project, name, text):
    project.write(name, text)
    os.utime(project.root / name, (1, 1))


@BOTH
def test_an_edit_compiles_one_file_without_configuring(demo):
    assert said_after(demo) == "1 1 1 0"
    write_with_an_old_time(demo, "parts/part.h", "#define PART 2")
    result = rebuild(demo)
    assert (compiled(result), "run CMake" in result.output) == (["parts/part.c"], False)
    assert said(demo) == "2 1 1 0"
    assert demo.info()["libraries"] == {"demo._C": ["module.c", "parts/part.c"]}
    listed = json.loads((demo.root / "build/compile_commands.json").read_text())
    assert {os.path.basename(entry["file"]) for entry in listed} == {"module.c", "part.c"}


def test_templates_and_precompiled_headers_are_followed(demo):
    more = "configure_file(value.in value.h)\ntarget_precompile_headers(parts PRIVATE parts/part.h)"
    demo.edit("CMakeLists.txt", "# MORE", more)
    demo.write("value.in", "#undef MADE\n#define MADE 5")
    demo.edit("module.c", "int part(void);", '#include "value.h"\nint part(void);')
    assert said_after(demo) == "1 1 5 0"
    write_with_an_old_time(demo, "value.in", "#undef MADE\n#define MADE 6")
    assert said_after(demo) == "1 1 6 0"
    demo.write("parts/part.h", "#define PART 2")
    assert said_after(demo) == "2 1 6 0"
    demo.edit("module.c", "int part(void);", "int part();")
    assert compiled(rebuild(demo)) == ["module.c"]


@SLOW
@BOTH
def test_shards_leave_nothing_for_the_last_build(demo, tmp_path):
    for share in ("1/2", "2/2"):
        demo.opforge("wheel", "--shard", share, CCACHE_DIR=tmp_path / "cache")
        demo.opforge("clean")
    assert "2 hits, 0 misses" in demo.opforge("wheel", CCACHE_DIR=tmp_path / "cache").output


@SLOW
@pytest.mark.parametrize("kind", ["setup.py", "scikit-build-core", "own folder"])
def test_whatever_cmake_read_counts_by_its_content(demo):
    assert said_after(demo, CMAKE_ARGS="-DFAST=ON") == "1 1 1 1"
    assert said_after(demo) == "1 1 1 0"
    write_with_an_old_time(demo, "number.txt", "2")
    assert said_after(demo) == "1 2 1 0"
    write_with_an_old_time(demo, "made.in", "#define MADE 3")
    assert said_after(demo) == "1 2 3 0"
    demo.write("parts/new.c", "int new;")
    assert compiled(rebuild(demo)) == ["parts/new.c"]
    write_with_an_old_time(demo, "table.txt", "4")
    rebuild(demo)
    table = (
        "import demo._C as m, os; print(open(os.path.dirname(m.__file__) + '/table.txt').read())"
    )
    assert run(demo.python, "-Bc", table, cwd="/").stdout == "4\n"


@SLOW
@BOTH
def test_the_wheel_is_its_own_and_clean_leaves_nothing(demo, tmp_path):
    before = sorted(demo.root.rglob("*"))
    assert demo.info()["name"] == "demo"
    assert sorted(demo.root.rglob("*")) == before
    assert said_after(demo) == "1 1 1 0"
    wheel = demo.wheel()
    opforge("audit", wheel)
    demo.opforge("clean")
    assert sorted(demo.root.rglob("*")) == before
    opforge("smoke", wheel, "--python", demo.python)
    own = ["wheel", "--no-build-isolation", "--use-pep517", "--wheel-dir", tmp_path / "own"]
    run(demo.python, "-m", "pip", *own, demo.root)
    (theirs,) = (tmp_path / "own").iterdir()
    assert wheel.name == theirs.name
    assert {name for name in members(wheel) if "/_opforge" not in name} == {*members(theirs)}
    assert b"torch" not in members(wheel)["demo-1.0.dist-info/METADATA"]
    assert "Smoke test passed" in opforge("smoke", theirs, "--python", demo.python).output


@SLOW
@pytest.mark.parametrize(
    "more",
    [
        "execute_process(COMMAND cp ${CMAKE_SOURCE_DIR}/hidden.txt ${CMAKE_BINARY_DIR}/hidden.h)",
        "add_custom_target(hide COMMAND cp ${CMAKE_SOURCE_DIR}/hid*.txt hidden.h)\n"
        "add_dependencies(_C hide)",
        "add_custom_command(OUTPUT hidden.h COMMAND cp ${CMAKE_SOURCE_DIR}/hid*.txt hidden.h)\n"
        "target_sources(_C PRIVATE hidden.h)",
    ],
)
def test_a_step_whose_inputs_are_unknown_runs_every_time(demo, more):
    demo.root = demo.root.rename(demo.root.with_name("plain"))
    demo.edit("CMakeLists.txt", "# MORE", more)
    demo.edit("module.c", "made.h", "hidden.h")
    for value in (5, 6):
        demo.write("hidden.txt", f"#define MADE {value}")
        rebuild(demo)
        assert said(demo) == f"1 1 {value} 0"


@SLOW
@pytest.mark.parametrize("folder", ["build/own", "."])
def test_an_output_among_the_sources_is_never_cleaned_away(demo, folder):
    more = """add_custom_command(OUTPUT ${CMAKE_SOURCE_DIR}/mine.h COMMAND false)
        add_custom_target(regenerate DEPENDS ${CMAKE_SOURCE_DIR}/mine.h)"""
    demo.edit("CMakeLists.txt", "# MORE", more)
    demo.edit("setup.py", "self.build_temp", repr(folder))
    demo.write("mine.h", "// edited")
    for number in (1, 2):
        demo.write("number.txt", str(number))
        rebuild(demo)
        assert said(demo) == f"1 {number} 1 0"
    assert (demo.root / "mine.h").read_text() == "// edited"


@SLOW
def test_a_launcher_of_its_own_is_respected(demo, tmp_path):
    (tmp_path / "launch").write_text(f'echo "$@" >> {tmp_path}/log; exec "$@"')
    own = f"set(CMAKE_C_COMPILER_LAUNCHER sh {tmp_path}/launch)\noption("
    demo.edit("CMakeLists.txt", "option(", own)
    rebuild(demo)
    assert "part.c" in (tmp_path / "log").read_text()
    write_with_an_old_time(demo, "parts/part.h", "#define PART 2")
    rebuild(demo)
    assert said(demo) == "2 1 1 0"


@SLOW
def test_cmake_in_a_shell_gets_the_launcher(demo):
    calls = re.search(r"(?s)subprocess.check_call.*\"install\"\]\)", SETUP)[0]
    shell = """os.system(f"cd {folder} && cmake '{os.getcwd()}' '{options[0]}' && make install")"""
    demo.edit("setup.py", calls, shell)
    assert sorted(compiled(rebuild(demo))) == ["module.c", "parts/part.c"]
    write_with_an_old_time(demo, "parts/part.h", "#define PART 2")
    assert compiled(rebuild(demo)) == ["parts/part.c"]
    assert said(demo) == "2 1 1 0"


@SLOW
@pytest.mark.parametrize("kind", ["own folder"])
def test_its_own_folder_still_builds_without_opforge(demo):
    users = ["build/own/mine/CMakeCache.txt", "build/own/mine/CMakeFiles/a.dir/a.o"]
    for name in users:
        demo.write(name, "")
    rebuild(demo)
    assert "run CMake" not in rebuild(demo, MAX_JOBS=7).output
    demo.opforge("clean")
    assert all((demo.root / name).exists() for name in users)
    run("cmake", "--build", demo.root / "build/own")


@SLOW
@BOTH
def test_errors_are_shown_as_they_are(demo):
    (demo.root / "third_party/gpu").mkdir(parents=True)
    demo.write(".gitmodules", "path = third_party/gpu")
    demo.write("gpu.cu", '#include "gpu/all.h"')
    demo.edit("CMakeLists.txt", "# MORE", 'message(FATAL_ERROR "no luck")')
    output = rebuild(demo, expect=1).output
    assert ("no luck" in output, "submodule" in output) == (True, False)
    demo.edit("CMakeLists.txt", 'message(FATAL_ERROR "no luck")', "# MORE")
    demo.write("parts/part.h", "#error mine")
    assert rebuild(demo, expect=1).output.count("error: #error mine") == 1
    demo.write("parts/part.h", "#define PART 2")
    assert "run CMake" not in rebuild(demo).output
    demo.edit("CMakeLists.txt", "# MORE", "add_subdirectory(third_party/gpu)")
    assert "a submodule is not checked out" in rebuild(demo, expect=1).output


@SLOW
@pytest.mark.parametrize("kind", ["scikit-build-core"])
@pytest.mark.parametrize(("stable", "pin"), [(0, b"torch==2."), (1, b"torch>=2.")])
def test_an_aten_library_finds_the_targets_torch_and_is_pinned(demo, stable, pin):
    demo.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)\nproject(demo CXX)\nset(CMAKE_CXX_STANDARD 20)\n"
        "find_package(Torch REQUIRED)\nadd_library(ops SHARED ops.cpp)\n"
        "target_link_libraries(ops PRIVATE ${TORCH_LIBRARIES})\n"
        "install(TARGETS ops DESTINATION demo)\n",
    )
    demo.write(
        "ops.cpp",
        "#include <ATen/ATen.h>\n#include <torch/library.h>\n"
        "at::Tensor twice(const at::Tensor& x) { return at::add(x, x); }\n"
        'TORCH_LIBRARY(demo, m) { m.def("twice(Tensor x) -> Tensor"); }\n'
        'TORCH_LIBRARY_IMPL(demo, CPU, m) { m.impl("twice", twice); }\n',
    )
    wheel = demo.wheel(USE_STABLE_ABI=stable)
    assert pin in members(wheel)["demo-1.0.dist-info/METADATA"]
    opforge("audit", wheel)
    opforge("smoke", wheel, "--python", demo.python)


@SLOW
def test_a_library_that_users_install_may_be_missing(demo, tmp_path):
    (tmp_path / "codec.c").write_text("int part(void) { return 1; }")
    run("cc", "-shared", "codec.c", "-o", "libcodec.so", cwd=tmp_path)
    demo.edit("CMakeLists.txt", "PRIVATE parts)", f"PRIVATE -L{tmp_path} -lcodec)")
    assert "system-libraries" in demo.opforge("wheel", expect=1).output
    demo.write("pyproject.toml", '[tool.opforge]\nsystem-libraries = ["libcodec.so*"]')
    opforge("audit", demo.wheel())


@SLOW
@BOTH
def test_it_is_released_through_its_own_backend(demo, kind, tmp_path):
    versions = '[tool.opforge.release]\ntorch = ["2.13.0"]\npython = ["3.11"]'
    demo.write("pyproject.toml", PYPROJECT * (kind != "setup.py") + versions)
    run("sh", "-c", "git init && git add .", cwd=demo.root)
    options = ["--builder", "host", "--out", tmp_path / "site"]
    demo.opforge("release", *options, VIRTUAL_ENV=demo.python.parents[1])
    (wheel,) = (tmp_path / "site").rglob("*.whl")
    assert "manylinux" in wheel.name
    assert any(name.startswith("demo/_C.") for name in members(wheel))
