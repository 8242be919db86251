"""Real compilers on a stand-in for torch's headers, whose own take a minute to precompile."""

import fcntl
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tomlkit

from harness import Project, compile_notes, make_environment, need, run
from integration.rebuilds.support import Compiler
from opforge.launcher.headers import store

pytestmark = pytest.mark.long

HEADER = """
#pragma once
#include <ATen/value.h>
#include <torch/all.h>
#include <torch/python.h>
#ifdef TORCH_OPTION
inline int from_torch() { return -1; }
#else
inline int from_torch() { return kValue; }
#endif
#define TORCH_MACRO
"""
ALL = "#pragma once\n#include <torch/types.h>\n#include <torch/nn.h>\n"
PARTS = {
    "types.h": "namespace at { struct Tensor {}; inline int pick(long) { return 1; } }",
    "nn.h": """
#include <cmath>
#define TORCH_HAS_NN
namespace torch::nn { constexpr int kLayers = 3; }
namespace at { inline int pick(int) { return 2; } }
""",
    "python.h": "namespace pybind11 { constexpr int kBound = 5; }\nnamespace py = pybind11;",
}
CLANG = next(filter(shutil.which, (f"clang++-{n}" for n in range(30, 13, -1))), "clang++")


@pytest.fixture
def project(tmp_path, torch_python):
    python = make_environment(tmp_path / "env", torch_python)
    script = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    real = Path(run(python, "-c", script).stdout.strip())
    torch = Project(next(tmp_path.glob("env/lib/*/site-packages")) / "torch", None)
    torch.write("__init__.py", "")
    torch.write("include/torch/extension.h", HEADER)
    torch.write("include/torch/all.h", ALL)
    for name, text in PARTS.items():
        torch.write(f"include/torch/{name}", f"#pragma once\n{text}\n")
    torch.write("include/ATen/value.h", "#pragma once\nconstexpr int kValue = 7;\n")
    (torch.root / "include/torch/csrc/api/include").mkdir(parents=True)
    for name in ("version.py", "lib"):
        (torch.root / name).symlink_to(real / name)
    project = Project(tmp_path / "project", python)
    project.torch = torch
    libraries = {name: {"sources": [f"{name}.cpp"], "python-module": "untagged"} for name in "abc"}
    own = {"abi": "aten", "packages": [], "libraries": libraries}
    document = {"project": {"name": "x", "version": "1"}, "tool": {"opforge": own}}
    project.write("pyproject.toml", tomlkit.dumps(document))
    for name in "abcd":
        write_source(project, name)
    return project


def write_source(project, name, first="", result="from_torch()"):
    body = f'extern "C" int answer() {{ return {result}; }}'
    project.write(f"{name}.cpp", f"{first}\n#include <torch/extension.h>\n{body}\n")


def precompiled(project):
    return list(project.root.parent.glob("cache/opforge/headers/precompiled/*/*.gch"))


def answer(project, name):
    return project.call(library=f"{name}.so", LD_LIBRARY_PATH=project.torch.root / "lib")


@pytest.fixture(autouse=True)
def _own_cache_and_no_torch_at_run_time(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("LDFLAGS", "-Wl,--as-needed")


@pytest.mark.parametrize(("compiler", "cache"), [("g++", 1), ("g++", 0), (CLANG, 0)])
def test_libraries_share_one_and_stay_fresh(project, monkeypatch, compiler, cache):
    need(compiler, *["ccache"] * cache)
    for name, value in {
        "CXX": compiler,
        "USE_CCACHE": cache,
        "CXXFLAGS": "-H",
        "MAX_JOBS": 1,
    }.items():
        monkeypatch.setenv(name, str(value))
    # -H lists each header that is read as text, and GCC marks a precompiled one with "!".
    output = project.rebuild().output
    assert len(precompiled(project)) == 1
    assert "ATen/value.h" not in output
    assert compiler == CLANG or output.count("torch.h.gch") == 3
    assert answer(project, "b") == 7
    shutil.rmtree(project.root.parent / "cache")
    assert "Up to date" in project.rebuild().output
    project.torch.edit("include/ATen/value.h", "7", "8")
    project.rebuild()
    assert answer(project, "b") == 8


def test_a_second_checkout_hits_the_cache_and_shares_the_header(project, tmp_path):
    need("ccache")
    second = Project(shutil.copytree(project.root, tmp_path / "second"), project.python)
    second.torch = project.torch
    project.rebuild(CCACHE_DIR=tmp_path / "ccache")
    assert "6 hits, 0 misses" in second.rebuild(CCACHE_DIR=tmp_path / "ccache").output
    write_source(second, "a", result="from_torch() + 1")
    assert "a.cpp (lean, precompiled headers)" in second.rebuild("--timings").output
    assert (answer(second, "a"), len(precompiled(project))) == (8, 1)


def headers_of(project, name):
    return compile_notes(project)[f"{name}.cpp"]["headers"][0]


@pytest.mark.parametrize("compiler", ["g++", CLANG])
def test_a_file_gets_the_parts_that_could_change_its_meaning(project, compiler):
    need(compiler)
    tested = "#ifdef TORCH_HAS_NN\n#define HAS 1\n#else\n#define HAS 0\n#endif\n"
    project.write("../library/library.h", tested)
    cases = {
        "plain": ("int nn, data;", "from_torch()", 7, "lean"),
        "standard": ("", "std::abs(-2.5) * 2", 5, "lean"),
        "bound": ("", "py::kBound", 5, "partly lean"),
        "named": ("using namespace torch::nn;", "kLayers", 3, "whole"),
        "overloaded": ("", "at::pick(0)", 2, "whole"),
        "tested": (tested, "HAS", 1, "whole"),
        "by_a_library": ("#include <library.h>", "HAS", 1, "whole"),
    }
    for name, (code, result, _, _) in cases.items():
        body = f'extern "C" int answer() {{ return {result}; }}'
        project.write(f"{name}.cpp", f"#include <torch/extension.h>\n{code}\n{body}\n")
    shared = {"include-dirs": [str(project.root.parent / "library")]}
    project.configure(libraries={name: {"sources": [f"{name}.cpp"], **shared} for name in cases})
    project.rebuild(CXX=compiler, USE_PCH=0)
    notes = compile_notes(project, CXX=compiler, USE_PCH=0)
    found = {name: (answer(project, name), notes[f"{name}.cpp"]["headers"][0]) for name in cases}
    assert found == {name: case[2:] for name, case in cases.items()}
    project.torch.edit("include/torch/nn.h", "#define", "#error changed\n#define")
    assert (
        "plain.cpp" in project.rebuild("-C", "MAX_JOBS=9", expect=1, CXX=compiler, USE_PCH=0).output
    )


def test_a_header_that_only_the_compiler_finds_gets_its_parts_too(project, tmp_path):
    """Without them, each of these would compile, and call another overload."""
    helper, compiler = "#define PICKED at::pick(0)\n", Compiler(tmp_path / "c++")
    (tmp_path / "c++.before").write_text(f'echo "$command" >> {tmp_path}/commands')
    project.write("../library/inner.h", helper)
    project.write("../library/outer.h", "#include <inner.h>\n")
    project.write("../site/site.h", helper)
    project.write("own.h", helper)
    firsts = {"a": "#include <outer.h>", "b": "#include <site.h>", "c": '\ufeff#include "own.h"'}
    for name, first in firsts.items():
        write_source(project, name, first, "PICKED")
    variables = {"CXXFLAGS": f"-I{tmp_path}/library", "CPATH": tmp_path / "site", "USE_PCH": 0}
    project.rebuild(CXX=compiler.path, **variables)
    assert [answer(project, name) for name in firsts] == [2, 2, 2]
    (tmp_path / "commands").unlink()
    project.edit("b.cpp", "PICKED", "-PICKED")
    project.rebuild(CXX=compiler.path, **variables)
    assert (tmp_path / "commands").read_text().count("b.cpp -") == 1


def test_a_damaged_precompiled_header_is_made_again(project, monkeypatch):
    monkeypatch.setenv("USE_CCACHE", "0")
    project.rebuild(MAX_JOBS=1)
    (file,) = precompiled(project)
    size = file.stat().st_size
    os.truncate(file, size // 2)
    write_source(project, "a", result="from_torch() + 1")
    project.rebuild(MAX_JOBS=1)
    assert (answer(project, "a"), file.stat().st_size > size * 0.9) == (8, True)


def test_a_new_header_in_torchs_folder_hides_another(project):
    project.torch.write("include/torch/csrc/api/include/late.h", "constexpr int kLate = 1;")
    write_source(project, "a", "#include <late.h>", "kLate")
    project.rebuild()
    project.torch.write("include/late.h", "constexpr int kLate = 2;")
    project.rebuild()
    assert answer(project, "a") == 2


def test_a_file_that_needs_more_than_it_shows_compiles_twice_only_once(project, tmp_path):
    compiler = Compiler(tmp_path / "c++")
    (tmp_path / "c++.before").write_text(f'echo "$command" >> {tmp_path}/commands')
    project.configure(libraries={"a": {"sources": ["a.cpp"]}})

    def compiles(result, expect=0):
        write_source(project, "a", "#define JOIN(a, b) a##b", result)
        (tmp_path / "commands").write_text("")
        output = project.rebuild(CXX=compiler.path, USE_PCH=0, expect=expect).output
        return (tmp_path / "commands").read_text().count("/a.cpp -f"), output.count("error:")

    assert compiles("mistake", expect=1) == (2, 2)  # the compiler's, and opforge's summary
    assert compiles("1") == (1, 0)
    assert compiles("torch::JOIN(n, n)::kLayers") == (2, 0)
    assert compiles("torch::JOIN(n, n)::kLayers + 1") == (1, 0)
    assert answer(project, "a") == 4


def test_a_file_that_is_edited_again_and_again_gets_one(project):
    project.configure(libraries={"a": {"sources": ["a.cpp"]}})
    for value in range(4):
        assert not precompiled(project)
        write_source(project, "a", result=str(value))
        project.rebuild(CXX="g++")
    assert (len(precompiled(project)), answer(project, "a")) == (1, 3)


def test_what_a_file_means_stays(project):
    project.configure("libraries", d={"sources": ["d.cpp"]}, e={"sources": ["e.cpp"]})
    project.configure("libraries", f={"sources": ["a.cpp"], "defines": ["TORCH_OPTION"]})
    write_source(project, "d", "#define TORCH_OPTION")
    early = "#ifdef TORCH_MACRO\n#define EARLY 1\n#else\n#define EARLY 0\n#endif"
    write_source(project, "e", early, "EARLY")
    project.rebuild(USE_CCACHE=0)
    assert len(precompiled(project)) == 1
    assert [answer(project, name) for name in "adef"] == [7, -1, 0, -1]


def test_none_for_too_few_files_or_when_turned_off(project):
    project.rebuild(USE_PCH=0, USE_CCACHE=0)
    write_source(project, "c", "int own_code;")
    project.rebuild(CXX="g++", USE_CCACHE=0)
    assert not precompiled(project)


def always(earlier_compiles):
    return True


def test_the_store_is_bounded_and_spares_what_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_MOST_BYTES", 25)

    def make(header, output):
        header.write_text("")
        return output.write_text("ten bytes.")

    with store.entry(tmp_path, "used", always, make) as header:
        os.utime(header.parent, (0, 0))
        for age, key in enumerate(["old", "newer", "newest"], 1):
            with store.entry(tmp_path, key, always, make) as other:
                os.utime(other.parent, (age, age))
    assert {path.parent.name for path in tmp_path.glob("*/*.gch")} == {"used", "newer", "newest"}


def test_the_first_compiles_do_not_wait_for_one_that_is_being_made(tmp_path):
    def make(header, output):
        with store.entry(tmp_path, "key", always, make) as meanwhile:
            assert meanwhile is None
        return header.write_text("x") and output.write_text("x")

    with store.entry(tmp_path, "key", always, make) as header:
        assert header.exists()


@pytest.mark.parametrize("succeeds", [True, False])
def test_a_compile_waits_for_one_that_another_has_outrun(tmp_path, monkeypatch, succeeds):
    is_waiting, later, flock = threading.Event(), [], fcntl.flock

    def watched_flock(file, kind):
        if kind == fcntl.LOCK_SH:
            is_waiting.set()
        flock(file, kind)

    def compile_a_file():
        with store.entry(tmp_path, "key", always, make) as header:
            return header

    def make(header, output):
        assert compile_a_file() is None
        later.append(threads.submit(compile_a_file))
        assert is_waiting.wait(60)
        return succeeds and header.write_text("x") and output.write_text("x")

    monkeypatch.setattr(fcntl, "flock", watched_flock)
    with ThreadPoolExecutor() as threads:
        made = compile_a_file()
    assert bool(made) == succeeds
    assert later[0].result() == made


def test_a_failure_to_precompile_is_not_repeated(tmp_path):
    attempts = []
    for _ in range(2):
        with store.entry(tmp_path, "key", always, lambda *paths: attempts.append(paths)) as header:
            assert header is None
    assert len(attempts) == 1
