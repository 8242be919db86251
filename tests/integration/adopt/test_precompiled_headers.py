"""Real compilers on a stand-in for torch's headers, whose own take a minute to precompile."""

import os
import shutil
from pathlib import Path

import pytest
import tomlkit

from harness import Project, make_environment, need, run
from opforge.compile.headers import store

pytestmark = pytest.mark.long

HEADER = """
#pragma once
#include <ATen/value.h>
#ifdef TORCH_OPTION
inline int from_torch() { return -1; }
#else
inline int from_torch() { return kValue; }
#endif
#define TORCH_MACRO
"""
CLANG = next(filter(shutil.which, (f"clang++-{n}" for n in range(30, 13, -1))), "clang++")


@pytest.fixture
def project(tmp_path, torch_python):
    python = make_environment(tmp_path / "env", torch_python)
    script = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    real = Path(run(python, "-c", script).stdout.strip())
    torch = Project(next(tmp_path.glob("env/lib/*/site-packages")) / "torch", None)
    torch.write("__init__.py", "")
    torch.write("include/torch/extension.h", HEADER)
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
    return list(project.root.glob("build/opforge/precompiled/*/*.gch"))


def answer(project, name):
    return project.call(library=f"{name}.so", LD_LIBRARY_PATH=project.torch.root / "lib")


@pytest.fixture(autouse=True)
def _no_torch_at_run_time(monkeypatch):
    monkeypatch.setenv("LDFLAGS", "-Wl,--as-needed")


@pytest.mark.parametrize(("compiler", "cache"), [("g++", 1), ("g++", 0), (CLANG, 0)])
def test_libraries_share_one_and_stay_fresh(project, monkeypatch, compiler, cache):
    need(compiler, *["ccache"] * cache)
    for name, value in {"CXX": compiler, "USE_CCACHE": cache, "CXXFLAGS": "-H"}.items():
        monkeypatch.setenv(name, str(value))
    # -H lists each header that is read as text, and GCC marks a precompiled one with "!".
    output = project.rebuild().output
    assert len(precompiled(project)) == 1
    assert "ATen/value.h" not in output
    assert compiler == CLANG or output.count("torch.h.gch") == 3
    assert answer(project, "b") == 7
    shutil.rmtree(project.root / "build/opforge/precompiled")
    assert "Up to date" in project.rebuild().output
    project.torch.edit("include/ATen/value.h", "7", "8")
    project.rebuild()
    assert answer(project, "b") == 8


def test_a_second_checkout_hits_the_cache_and_precompiles_nothing(project, tmp_path):
    need("ccache")
    second = Project(shutil.copytree(project.root, tmp_path / "second"), project.python)
    project.rebuild(CCACHE_DIR=tmp_path / "cache")
    assert "6 hits, 0 misses" in second.rebuild(CCACHE_DIR=tmp_path / "cache").output
    assert (len(precompiled(project)), len(precompiled(second))) == (1, 0)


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


def test_the_store_is_bounded_and_spares_what_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_MOST_BYTES", 25)

    def make(header, output):
        header.write_text("")
        return output.write_text("ten bytes.")

    with store.entry(tmp_path, "used", make) as header:
        os.utime(header.parent, (0, 0))
        for age, key in enumerate(["old", "newer", "newest"], 1):
            with store.entry(tmp_path, key, make) as other:
                os.utime(other.parent, (age, age))
    assert {path.parent.name for path in tmp_path.glob("*/*.gch")} == {"used", "newer", "newest"}


def test_a_failure_to_precompile_is_not_repeated(tmp_path):
    attempts = []
    for _ in range(2):
        with store.entry(tmp_path, "key", lambda *paths: attempts.append(paths)) as header:
            assert header is None
    assert len(attempts) == 1
