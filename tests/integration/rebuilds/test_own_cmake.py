"""A project's own CMakeLists.txt gives, after any change, what it gives in a new build folder."""

import pytest

from integration.rebuilds.support import EXPORT, compiled, steps, write

pytestmark = pytest.mark.long

ADD_FOLDER = "target_include_directories(demo._C PRIVATE ${CMAKE_CURRENT_BINARY_DIR})\n"
DEFINE = "target_compile_definitions(demo._C PRIVATE VALUE=${value})\n"
COPY = "${CMAKE_COMMAND} -E copy_if_different ${CMAKE_CURRENT_SOURCE_DIR}/../data/value.h value.h"


@pytest.fixture
def project(demo):
    include = "#if __has_include(<value.h>)\n#include <value.h>\n#endif\n"
    default = "#ifndef VALUE\n#define VALUE 0\n#endif\n"
    demo.write("csrc/answer.cpp", f"{include}{default}{EXPORT} int answer() {{ return VALUE; }}")
    demo.configure(cmake="cmake/CMakeLists.txt")
    return demo


def rebuilt(project, code=None, **env):
    if code is not None:
        project.write("cmake/CMakeLists.txt", code)
    project.rebuild(**env)
    return project.call()


@pytest.mark.parametrize(
    ("code", "before", "after"),
    [
        ("file(GLOB all ../data/*.txt)\nlist(LENGTH all value)", 1, 2),
        ("file(GLOB_RECURSE all CONFIGURE_DEPENDS ../data/*.bin)\nlist(LENGTH all value)", 0, 1),
        ("file(READ ../data/a.txt value)", 5, 6),
        (
            "set(value 1)\nif(EXISTS ${CMAKE_CURRENT_LIST_DIR}/../data/b.txt)\n"
            "set(value 2)\nendif()",
            1,
            2,
        ),
        (
            "find_path(found c.bin PATHS ${CMAKE_CURRENT_LIST_DIR}/../data/deep NO_DEFAULT_PATH)\n"
            "set(value $<BOOL:${found}>)",
            0,
            1,
        ),
        ("set(value $ENV{FROM_OUTSIDE})", 7, 8),
    ],
    ids=["glob", "recursive glob", "read", "exists", "find", "variable"],
)
def test_what_it_looked_at_changes(project, code, before, after):
    project.write("data/a.txt", "5")
    assert rebuilt(project, f"{code}\n{DEFINE}", FROM_OUTSIDE=7) == before
    assert steps(project.rebuild(FROM_OUTSIDE=7)) == {}
    if "READ" in code:
        write(project.root / "data/a.txt", "6", "unchanged")
    project.write("data/b.txt", "")
    project.write("data/deep/c.bin", "")
    assert rebuilt(project, FROM_OUTSIDE=8) == after


def test_an_outside_package_that_appears_is_found(project, tmp_path):
    prefix = tmp_path / "prefix"
    code = f"find_package(Extra QUIET)\nset(value $<BOOL:${{Extra_FOUND}}>)\n{DEFINE}"
    assert rebuilt(project, code, Extra_ROOT=prefix) == 0
    assert steps(project.rebuild(Extra_ROOT=prefix)) == {}
    (prefix / "lib/cmake/Extra").mkdir(parents=True)
    assert rebuilt(project, Extra_ROOT=prefix) == 0
    write(prefix / "lib/cmake/Extra/ExtraConfig.cmake", "")
    assert rebuilt(project, Extra_ROOT=prefix) == 1


def test_a_program_that_it_runs_is_asked_in_every_build(project):
    ask = "execute_process(COMMAND cat ${CMAKE_CURRENT_SOURCE_DIR}/../a.txt OUTPUT_VARIABLE value)"
    project.write("a.txt", "1")
    assert rebuilt(project, f"{ask}\n{DEFINE}") == 1
    assert list(steps(project.rebuild())) == ["configure"]
    project.write("a.txt", "2")
    assert rebuilt(project) == 2


def test_so_is_one_that_a_file_beside_the_project_runs(project):
    ask = "execute_process(COMMAND cat ${CMAKE_CURRENT_LIST_DIR}/a.txt OUTPUT_VARIABLE value)"
    project.write("../common/ask.cmake", ask)
    for value in (1, 2):
        project.write("../common/a.txt", str(value))
        assert rebuilt(project, f"include(../../common/ask.cmake)\n{DEFINE}") == value


@pytest.mark.parametrize("byproducts", ["BYPRODUCTS value.h", ""])
def test_a_target_that_always_runs_comes_and_goes(project, byproducts):
    code = f"add_custom_target(copy COMMAND {COPY} {byproducts})\nadd_dependencies(demo._C copy)\n"
    project.write("data/value.h", "#define VALUE 1\n")
    assert rebuilt(project, ADD_FOLDER) == 0
    assert rebuilt(project, ADD_FOLDER + code) == 1
    assert compiled(project.rebuild()) == []
    write(project.root / "data/value.h", "#define VALUE 2\n", "old")
    assert rebuilt(project) == 2
    assert rebuilt(project, ADD_FOLDER) == 0
    assert steps(project.rebuild()) == {}


def test_a_target_that_no_library_needs_costs_nothing(project):
    project.write("cmake/mine.h", "// edited")
    project.write("data/value.h", "#define VALUE 1\n")
    code = f"""{ADD_FOLDER}add_custom_target(manual COMMAND false)
        add_custom_command(OUTPUT ${{CMAKE_CURRENT_SOURCE_DIR}}/mine.h COMMAND false)
        add_custom_target(regenerate DEPENDS ${{CMAKE_CURRENT_SOURCE_DIR}}/mine.h)
        add_custom_command(OUTPUT value.h MAIN_DEPENDENCY ../data/value.h COMMAND {COPY})
        target_sources(demo._C PRIVATE value.h)"""
    assert rebuilt(project, code) == 1
    assert steps(project.rebuild()) == {}


@pytest.mark.parametrize(
    "writing",
    [
        'file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/value.h "#define VALUE 1")',
        "configure_file(../data/value.h value.h)",
    ],
)
def test_a_header_that_it_writes_comes_and_goes(project, writing):
    project.write("data/value.h", "#define VALUE 1\n")
    assert rebuilt(project, ADD_FOLDER) == 0
    assert rebuilt(project, ADD_FOLDER + writing) == 1
    project.write("cmake/CMakeLists.txt", f"{ADD_FOLDER}{writing}\n# a remark")
    assert compiled(project.rebuild()) == []
    project.write("cmake/CMakeLists.txt", f"{ADD_FOLDER}{writing}\nmistake()")
    project.rebuild(expect=1)
    assert rebuilt(project, ADD_FOLDER) == 0


def test_a_link_is_turned_under_a_language_that_only_it_enables(project, tmp_path):
    project.write("cmake/part.c", "#include <part.h>\nint part(void) { return PART; }")
    project.write(
        "csrc/answer.cpp", f'extern "C" int part();\n{EXPORT} int answer() {{ return part(); }}'
    )
    code = "enable_language(C)\nadd_library(part STATIC part.c)\n"
    code += f"target_include_directories(part SYSTEM PRIVATE {tmp_path}/current/include)\n"
    code += "target_link_libraries(demo._C PRIVATE part)"
    for version in (1, 2):
        write(tmp_path / f"{version}/include/part.h", f"#define PART {version}\n")
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(str(version))
        assert rebuilt(project, code) == version


def test_an_output_in_the_source_tree_is_never_deleted(project):
    project.write("data/default.h", "#define VALUE 1\n")
    project.write("csrc/include/value.h", "#define VALUE 7  // my own\n")
    root = "${CMAKE_CURRENT_LIST_DIR}/.."
    code = f"""
        add_custom_command(OUTPUT {root}/csrc/include/value.h DEPENDS {root}/data/default.h
          COMMAND sh -c "grep -q own csrc/include/value.h || cp data/default.h csrc/include/value.h"
          WORKING_DIRECTORY {root} VERBATIM)
        add_custom_target(copy DEPENDS {root}/csrc/include/value.h)
        add_dependencies(demo._C copy)
    """
    assert rebuilt(project, code) == 7
    write(project.root / "data/default.h", "#define VALUE 2\n", "old")
    assert rebuilt(project) == 7
    project.write("csrc/include/value.h", "")
    assert rebuilt(project) == 2
    write(project.root / "data/default.h", "#define VALUE 3\n", "old")
    assert rebuilt(project) == 3
    assert compiled(project.rebuild()) == []
