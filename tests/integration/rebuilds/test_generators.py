"""Sources that a project's own script writes."""

import json
import sqlite3
import tarfile
from contextlib import closing

import pytest

from harness import context, run
from integration.rebuilds.support import compiled
from opforge.package.dist_info import Identity
from opforge.workflows.building import BuildRequest
from opforge.workflows.declared import build_sdist

pytestmark = pytest.mark.long

SCRIPT = """
import os, pathlib, sys
import shapes

out = pathlib.Path(sys.argv[1].removeprefix("--out="))
values = {path.stem: int(path.read_text()) for path in pathlib.Path("values").glob("*.txt")}
extra = int(os.environ.get("EXTRA", 0)) + os.path.exists("marker")
extra += 5000 * int(os.environ["USE_FAST"])
for name, value in values.items():
    (out / f"{name}.cpp").write_text(shapes.FUNCTION.format(name, value))
declared = "".join(f"int {name}();" for name in values)
total = "+".join(f"{name}()" for name in values)
(out / "all.h").write_text(f"{declared}\\n#define TOTAL {total} + {extra}\\n")
"""
ANSWER = """#include "all.h"
extern "C" __attribute__((visibility("default"))) int answer() { return TOTAL; }
"""


@pytest.fixture
def project(demo):
    demo.write("tools/generate.py", SCRIPT)
    demo.write("tools/shapes.py", 'FUNCTION = "int {}() {{ return {}; }}"')
    demo.write("values/one.txt", "1")
    demo.write("csrc/answer.cpp", ANSWER)
    demo.configure("generators", parts=["tools/generate.py", "--out={parts}"])
    sources = ["csrc/*.cpp", "{parts}/*.cpp"]
    demo.configure("libraries", "demo._C", sources=sources, include_dirs=["{parts}"])
    return demo


def rebuilt(project, **variables):
    project.rebuild(**variables)
    assert "Up to date" in project.rebuild(**variables).output
    return project.call()


def test_it_runs_again_when_anything_that_it_looked_at_changes(project):
    assert project.info()["libraries"] == {"demo._C": ["csrc/answer.cpp", "{parts}/*.cpp"]}
    assert rebuilt(project) == 1
    project.write("values/ten.txt", "10")
    assert rebuilt(project) == 11
    project.write("values/ten.txt", "20")
    assert "(1 generated, 1 compiled, 1 linked" in project.rebuild().output
    project.edit("tools/shapes.py", "return", "return 2 *")
    assert rebuilt(project) == 42
    (project.root / "values/one.txt").unlink()
    assert rebuilt(project) == 40
    project.write("marker", "")
    assert rebuilt(project) == 41
    assert rebuilt(project, EXTRA=100) == 141
    assert rebuilt(project, USE_FAST="on") == 5041
    assert not (project.root / "tools/__pycache__").exists()
    fresh = json.loads((project.root / "src/demo/_opforge_fresh.json").read_text())
    assert {"tools/generate.py", "tools/shapes.py", "values/ten.txt"} <= fresh["files"].keys()


def test_its_output_is_mended_and_its_failure_is_named(project):
    assert rebuilt(project) == 1
    (written,) = project.root.glob("build/opforge/*/external/parts/one.cpp")
    written.write_text("int one() { return 7; }")
    written.with_name("stray.cpp").write_text("no C++")
    assert rebuilt(project) == 1
    project.write("values/one.txt", "one")
    output = project.rebuild(expect=1).output
    assert "ValueError" in output
    assert "the generator 'parts' failed" in output
    assert "run_script" not in output
    project.write("values/one.txt", "3")
    assert rebuilt(project) == 3


def test_one_that_starts_a_program_runs_every_time(project):
    project.write("number", "4")
    asking = 'FUNCTION = "int {}() {{ return %s; }}" % subprocess.getoutput("cat number")'
    project.write("tools/shapes.py", f"import subprocess\n{asking}")
    project.rebuild()
    assert "(1 generated)" in project.rebuild().output
    project.write("number", "5")
    project.rebuild()
    assert project.call() == 5


def test_an_sdist_holds_the_script_and_not_its_output(project, tmp_path):
    with tarfile.open(
        build_sdist(BuildRequest(project.root, None, {}), tmp_path, Identity(), context())
    ) as archive:
        names = archive.getnames()
    assert "demo-1.0/tools/generate.py" in names
    assert not [name for name in names if "parts" in name]


@pytest.mark.parametrize("output", ["made.cpp", "${CMAKE_CURRENT_BINARY_DIR}/made.cpp"])
def test_the_usual_recipe_works_in_a_projects_cmake(demo, output):
    source = 'extern "C" __attribute__((visibility("default"))) int made() { return %d; }'
    demo.write("sub/make.py", f"import sys, n\nopen(sys.argv[1], 'w').write({source!r} % n.N)")
    demo.write("sub/n.py", "N = 1")
    demo.write("CMakeLists.txt", "add_subdirectory(sub)")
    demo.write(
        "sub/CMakeLists.txt",
        f"""cmake_minimum_required(VERSION 3.18)
        find_package(Python3 REQUIRED COMPONENTS Interpreter)
        message(WARNING "found:${{Python3_EXECUTABLE}}")
        add_custom_command(OUTPUT {output} DEPENDS make.py
          COMMAND Python3::Interpreter ${{CMAKE_CURRENT_SOURCE_DIR}}/make.py {output})
        target_sources(demo._C PRIVATE {output})""",
    )
    demo.configure(cmake="CMakeLists.txt")
    assert f"found:{demo.python}" in demo.rebuild().output
    assert demo.call("made") == 1
    assert compiled(demo.rebuild()) == []
    demo.write("sub/n.py", "N = 22  # which the command does not name")
    demo.rebuild()
    assert demo.call("made") == 22


def test_what_a_compiled_helper_reads_is_not_missed(project):
    reads = 'int n; fscanf(fopen("hidden", "r"), "%d", &n); return n;'
    project.write("tools/helper.c", f"#include <stdio.h>\nint number() {{ {reads} }}")
    run("cc", "-shared", "-fPIC", "helper.c", "-o", "helper.so", cwd=project.root / "tools")
    calls = "import ctypes\nextra += ctypes.CDLL('tools/helper.so').number()\nfor name,"
    project.edit("tools/generate.py", "for name,", calls)
    for value in (10, 20):
        project.write("hidden", str(value))
        project.rebuild()
        assert project.call() == 1 + value


@pytest.mark.parametrize("name", ["'my.db'", "'file:my.db?mode=ro', uri=True"])
def test_a_database_is_an_input(project, name):
    query = f"sqlite3.connect({name}).execute('pragma user_version').fetchone()[0]"
    project.edit("tools/generate.py", "for name,", f"import sqlite3\nextra += {query}\nfor name,")
    for value in (10, 20):
        with closing(sqlite3.connect(project.root / "my.db")) as database:
            database.execute(f"pragma user_version = {value}")
        assert rebuilt(project) == 1 + value
