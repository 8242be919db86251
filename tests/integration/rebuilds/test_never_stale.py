"""The changes that random steps would rarely or never hit upon."""

import os
import shutil
from pathlib import Path

import pytest

from harness import members, need, run
from integration.rebuilds.support import EXPORT, Compiler, cache_counts, compiled, steps, write


@pytest.mark.usefixtures("cache")
def test_headers_that_hide_another_or_satisfy_has_include(demo):
    asks = '#if __has_include("maybe.h")\n1\n#else\n0\n#endif\n'
    demo.write("csrc/asks.cpp", f"{EXPORT} int has() {{ return\n{asks}; }}\n")
    demo.rebuild()

    demo.write("csrc/answer.h", "constexpr int kAnswer = 7;\n")
    assert compiled(demo.rebuild()) == ["csrc/answer.cpp"]
    demo.write("csrc/include/maybe.h", "")
    assert compiled(demo.rebuild()) == ["csrc/asks.cpp"]
    assert (demo.call(), demo.call("has")) == (7, 1)

    (demo.root / "csrc/answer.h").unlink()
    (demo.root / "csrc/include/maybe.h").unlink()
    demo.rebuild()
    assert (demo.call(), demo.call("has")) == (42, 0)


def test_a_static_library_changes_though_the_linkers_list_is_lost(demo):
    def archive(value):
        demo.write("vendor/part.cpp", f"int part() {{ return {value}; }}")
        run("c++", "-fPIC", "-c", "part.cpp", cwd=demo.root / "vendor")
        run("ar", "rcs", "new.a", "part.o", cwd=demo.root / "vendor")
        write(demo.root / "vendor/libpart.a", (demo.root / "vendor/new.a").read_bytes(), "old")

    demo.write("csrc/answer.cpp", f"int part();\n{EXPORT} int answer() {{ return part(); }}")
    archive(1)
    demo.rebuild(LDFLAGS="-Lvendor -lpart")
    archive(2)
    assert steps(demo.rebuild(LDFLAGS="-Lvendor -lpart"))["link demo/_C.so"] == (
        "vendor/libpart.a changed"
    )
    assert demo.call() == 2
    archive(3)
    next(demo.root.glob("build/**/_C.so.d")).unlink()
    demo.rebuild(LDFLAGS="-Lvendor -lpart")
    assert demo.call() == 3


def test_a_projects_own_cmake_with_a_glob_a_template_and_a_cached_setting(demo):
    cached = 'set(EXTRA 500 CACHE STRING "")\n'
    demo.write(
        "CMakeLists.txt",
        f"{cached}file(GLOB more more/*.cpp)\n"
        "opforge_target_sources(demo._C SOURCES ${more})\n"
        "configure_file(more/value.h.in value.h)\n"
        "target_include_directories(demo._C PRIVATE ${CMAKE_CURRENT_BINARY_DIR})\n",
    )
    demo.write("more/value.h.in", "#define VALUE (1 + @EXTRA@ + 0)\n")
    demo.write("more/a.cpp", f'#include "value.h"\n{EXPORT} int a() {{ return VALUE; }}')
    demo.configure(cmake="CMakeLists.txt")
    demo.rebuild()
    assert demo.call("a") == 501
    assert steps(demo.rebuild()) == {}

    demo.write("more/b.cpp", f"{EXPORT} int b() {{ return 9; }}")
    assert compiled(demo.rebuild()) == ["more/b.cpp"]
    assert demo.call("b") == 9

    write(demo.root / "more/value.h.in", "#define VALUE (2 + @EXTRA@ + 0)\n", "unchanged")
    demo.edit("CMakeLists.txt", cached, "")
    demo.rebuild()
    assert demo.call("a") == 2

    next(demo.root.glob("build/**/value.h")).write_text("#define VALUE 77\n")
    demo.rebuild()
    assert demo.call("a") == 2


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("name", ["csrc/answer.cpp", "csrc/include/answer.h"])
def test_an_edit_during_the_compile_is_built_and_poisons_no_cache(demo, tmp_path, name, moment):
    compiler = Compiler(tmp_path / "c++")
    at_first = (demo.root / name).read_text()
    edited = at_first.replace("return kAnswer", "return 43").replace("= 42", "= 43")
    compiler.write_once(moment, "answer.cpp", demo.root / name, edited)
    # The flag spares us a hit on another test's entry, which would run no compiler.
    env = {"CXX": compiler.path, "CXXFLAGS": f"-Wno-{tmp_path.name}"}
    assert f"{name} changed during the build" in demo.rebuild(**env).output
    assert demo.call() == 43

    demo.write(name, at_first)
    demo.rebuild(**env)
    assert demo.call() == 42


def test_a_failure_on_a_half_saved_file_gets_another_pass(demo, tmp_path):
    compiler, whole = Compiler(tmp_path / "c++"), (demo.root / "csrc/answer.cpp").read_text()
    demo.write("csrc/answer.cpp", whole[:-10])
    compiler.write_once("after", "answer.cpp", demo.root / "csrc/answer.cpp", whole)
    demo.rebuild(CXX=compiler.path, USE_CCACHE=0)
    assert demo.call() == 42


def test_a_compiler_upgraded_in_place_misses_the_cache(demo, tmp_path):
    need("ccache")
    demo.write("csrc/answer.cpp", f"{EXPORT} int answer() {{ return RELEASE; }}")
    compiler = Compiler(tmp_path / "c++", "-DRELEASE=1")
    demo.rebuild(CXX=compiler.path)
    compiler.install("-DRELEASE=2")
    assert cache_counts(demo.rebuild(CXX=compiler.path)) == (0, 2)
    assert demo.call() == 2


def test_a_file_of_cmake_is_damaged_along_with_the_list_that_names_it(demo):
    demo.write("table.bin", "")
    demo.configure(inputs=["table.bin"])
    demo.rebuild()
    folder = next(demo.root.glob("build/opforge/cpu-*"))
    for pattern in ("CMakeFiles/*/CMakeCXXCompiler.cmake", ".cmake/**/cmakeFiles-v1-*.json"):
        next(folder.glob(pattern)).write_bytes(bytes(100))
    write(demo.root / "csrc/include/answer.h", "constexpr int kAnswer = 7;")
    demo.rebuild()
    assert demo.call() == 7


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["deleted", "halved", "zeroed"])
def test_each_file_of_the_build_folder_damaged_in_turn(demo, damage):
    demo.rebuild()
    folder = next(demo.root.glob("build/opforge/cpu-*"))
    found = sorted(Path(top, name) for top, _, names in os.walk(folder) for name in names)
    for number, path in enumerate(path for path in found if path.exists()):
        print(path)
        content = path.read_bytes()
        write(path, content[: len(content) // 2] if damage == "halved" else bytes(len(content)))
        if damage == "deleted":
            path.unlink()
        os.utime(demo.root / "csrc/answer.cpp")
        write(demo.root / "csrc/include/answer.h", f"constexpr int kAnswer = {number};", "old")
        demo.configure("libraries", "demo._C", link_flags=[f"-Lnowhere{number}"])
        demo.rebuild()
        assert demo.call() == number


def test_what_is_no_longer_produced_goes_even_from_a_copy_without_hidden_files(demo):
    demo.write("public/demo/old..h", "")
    demo.configure(headers=["public"])
    demo.rebuild()
    shutil.rmtree(demo.root / ".opforge")
    (demo.root / "public/demo/old..h").rename(demo.root / "public/demo/new.h")
    assert [name for name in members(demo.wheel()) if ".h" in name] == ["demo/include/demo/new.h"]
    demo.rebuild()
    assert [path.name for path in demo.root.glob("src/**/*.h")] == ["new.h"]
