"""A checkout that a release built: it builds again, and programs that use it keep working."""

import ast
import json
import os
import re
import shutil
import sysconfig
from pathlib import Path

import pytest

from compatibility.stored import (
    losses,
    promised,
    public,
    site_packages,
    slow_after_the_first_release,
    torch_folder,
)
from harness import members, opforge, run

PROGRAM = """
import ctypes, json, pathlib, runpy, torch, stored
from stored import _opforge, _ops

def refusal(call):
    try:
        call()
    except RuntimeError as error:
        return str(error)

_opforge.load()
_opforge.check_torch()
runpy.run_path("smoke.py")
x, filled = torch.ones(1), torch.zeros(1)
_ops.fill_(filled, default=3)
library = ctypes.CDLL(str(pathlib.Path(stored.__file__).with_name("_C.so")))
library.level.restype = library.active_level.restype = ctypes.c_char_p
torch.cuda.get_device_capability = {0: (8, 0), 1: (9, 0)}.get
print(json.dumps({
    "build_info": _opforge.build_info(),
    "results": [y.item() for y in (_ops.scale(x), _ops.scale_twice(x), _ops.delete(x), filled)],
    "types": _ops.types(
        [x], None, 1, 20, True, "text", [0, 300], [0.5], [False, True], torch.half, x.device
    ),
    "is_overload": _ops.scale_twice is torch.ops.stored.scale.twice,
    "mapped": torch.vmap(_ops.scale_twice)(torch.ones(2)).tolist(),
    "levels": [library.level().decode(), library.active_level().decode()],
    "numbers": [library.answer(), library.limit()],
    "gpus": [refusal(_opforge.check_gpu), refusal(lambda: _opforge.check_gpu(device=1))],
}))
"""


@pytest.fixture(scope="module")
def built(release, tmp_path_factory, make_full_environment):
    """One header has changed since the release's build, and one is gone."""
    project = release.checkout(tmp_path_factory.mktemp("built") / "p", make_full_environment())
    project.edit("include/stored/limits.h", "= 7", "= 8")
    (project.root / "include/stored/retired.h").unlink()
    project.opforge("rebuild", "--timings")
    return project


@pytest.fixture(scope="module")
def seen(built):
    """The project's smoke script runs first. It checks the keys of ops.yaml that it came with."""
    result = run(built.python, "-P", "-c", PROGRAM, cwd=built.root, OPFORGE_ISA="baseline")
    return json.loads(result.stdout.splitlines()[-1])


def test_a_rebuild_takes_over_the_files_that_the_release_placed(built):
    # Nothing but the record says that these two copies are opforge's.
    headers = built.root / "src/stored/include/stored"
    assert "= 8" in (headers / "limits.h").read_text()
    assert not (headers / "retired.h").exists()


def test_the_timeline_keeps_its_place(built):
    assert (built.root / "build/opforge/timings/index.html").is_file()


def test_a_rebuild_leaves_one_link_in_the_target(built):
    site = site_packages(built.python)
    assert len(list(site.glob("stored_demo-*.dist-info"))) == 1
    assert sum(str(built.root / "src") in path.read_text() for path in site.glob("*.pth")) == 1


def test_kernels_written_against_the_generated_headers_run(seen):
    assert seen["results"] == [2, 4, 0, 3]
    assert seen["types"] == [321, "text", 1]
    assert seen["is_overload"]
    assert seen["mapped"] == [4, 4]


def test_the_isa_macros_and_the_projects_own_cmake_file_work(seen):
    assert seen["levels"] == ["baseline", "baseline"]
    assert seen["numbers"] == [42, 8]


def test_build_info_keeps_its_keys(release, seen):
    then = promised(release.json("wheel", "stored/_opforge.json"))
    then["files"].remove("stored/include/stored/retired.h")
    then |= {"version": "1.0", "loaded": ["stored._C"], "isa": "baseline"}
    assert losses(seen["build_info"], then) == []
    assert seen["build_info"]["isa"] == "baseline"


def test_check_gpu_refuses_the_device_that_it_is_asked_about(seen):
    assert "8.0" in seen["gpus"][0]
    assert "9.0" in seen["gpus"][1]


def test_the_declarations_and_the_stub_keep_their_content(release, built):
    package = built.root / "src/stored"
    then = release.json("wheel", "stored/_ops.json")
    del then["version"]
    assert losses(json.loads((package / "_ops.json").read_text()), then) == []

    def names(stub):
        return {node.target.id for node in ast.parse(stub).body if isinstance(node, ast.AnnAssign)}

    recorded = names(release.files("wheel")["stored/_ops.pyi"])
    assert "scale_twice" in recorded
    assert names((package / "_ops.pyi").read_text()) >= recorded


def test_the_freshness_check_refuses_a_stale_build(built, tmp_path):
    copy = shutil.copytree(built.root, tmp_path / "copy", ignore=shutil.ignore_patterns("build"))
    (copy / "src/stored/__init__.py").write_text("")  # spares the import of torch
    script = "import pathlib, stored._opforge_fresh as f; f.check(project_root=pathlib.Path('..'))"
    run(built.python, "-c", script, cwd=copy / "src")
    (copy / "csrc/level.cpp").write_text("")
    assert "RuntimeError" in run(built.python, "-c", script, cwd=copy / "src", expect=1).stderr


def test_the_loader_raises_an_import_error_for_an_unfit_torch(built, tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.9.0'")
    error = run(built.python, "-c", "import stored", cwd=tmp_path, expect=1).stderr
    assert re.search(r"(?ms)^ImportError: .*2\.9\.0", error)


@slow_after_the_first_release
def test_the_projects_tests_and_contract_pass(built):
    output = built.opforge("test", "--with", "pytest").output
    assert re.search(r"loads \.+ +Passed", output)
    assert "1 passed" in output


def test_editors_find_the_compile_commands(built):
    commands = json.loads((built.root / "build/compile_commands.json").read_text())
    assert {"kernels.cpp", "loads.cpp"} <= {Path(entry["file"]).name for entry in commands}


@pytest.fixture(scope="module")
def wheel(built):
    opforge("wheel", cwd=built.root, VIRTUAL_ENV=built.python.parent.parent)
    (path,) = built.root.glob("wheels/cpu/stored_demo-1.0-py3-none-linux_*.whl")
    return path


def test_a_new_wheel_holds_what_the_released_one_held(release, wheel):
    now = members(wheel)
    then = {name for name in public(release.files("wheel")) if name.startswith("stored/")}
    assert now.keys() >= then - {"stored/include/stored/retired.h"} | {"stored/_C.so"}
    assert b"Requires-Dist: torch>=2.10\n" in now["stored_demo-1.0.dist-info/METADATA"]
    record = release.json("wheel", "stored/_opforge.json")
    record["files"].remove("stored/include/stored/retired.h")
    assert json.loads(now["stored/_opforge.json"])["format"] >= record["format"]
    assert losses(json.loads(now["stored/_opforge.json"]), promised(record)) == []


@slow_after_the_first_release
def test_a_cpp_program_finds_the_package_and_calls_its_operators(release, built, wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    server, build = release.project("server", tmp_path / "server").root, tmp_path / "build"
    tools = {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    torch = f"-Dstored_TORCH_DIR={torch_folder(built.python)}"
    prefix = f"-DCMAKE_PREFIX_PATH={tmp_path / 'site'}"
    run("cmake", "-GNinja", "-S", server, "-B", build, prefix, torch, **tools)
    run("cmake", "--build", build, **tools)
    assert run(build / "server").stdout.split() == ["16", "32", "0"]


@pytest.mark.slow
def test_kernels_written_against_the_aten_headers_run(release, target, tmp_path):
    project = release.project("aten", tmp_path / "project", target)
    project.rebuild()
    script = "import torch; from stored_aten import _ops; print(_ops.types_from_cpp(torch.ones(1)))"
    assert project.evaluate(script).endswith("(321, 'text')")
