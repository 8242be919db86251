"""`opforge.backend`, as pip calls it, and the settings that shape a wheel."""

import shutil
import tarfile

import pytest

from compatibility.stored import PLATFORM, PYTHON_TAG, hook, slow_after_the_first_release
from harness import members, run

SETTINGS = {"USE_EXTRA": ["0", "1"], "USE_CUDA": "0"}  # a repeated key arrives as a list
IDENTITY = {"name": "renamed", "version": "3.0", "label": "mine"}


@pytest.fixture(scope="module")
def python(make_full_environment):
    return make_full_environment()


@pytest.fixture(scope="module")
def project(release, tmp_path_factory, python):
    return release.project("modules", tmp_path_factory.mktemp("backend") / "project", python)


@pytest.fixture(scope="module")
def wheel(project):
    out = project.root.parent
    arguments = {"config_settings": SETTINGS | IDENTITY, "metadata_directory": None}
    return out / hook(project, "build_wheel", wheel_directory=str(out), **arguments)


def test_a_shim_can_import_every_hook_with_a_star(python):
    names = run(python, "-c", "from opforge.backend import *; print(*dir())").stdout.split()
    for kind in ("wheel", "sdist", "editable"):
        assert {f"build_{kind}", f"get_requires_for_build_{kind}"} <= set(names)
        assert kind == "sdist" or f"prepare_metadata_for_build_{kind}" in names


@slow_after_the_first_release
def test_the_hooks_ask_for_what_a_build_needs(project):
    assert isinstance(hook(project, "get_requires_for_build_sdist", config_settings=None), list)
    for kind in ("wheel", "editable"):
        wanted = " ".join(hook(project, f"get_requires_for_build_{kind}", config_settings={}))
        assert all(name in wanted for name in ("cmake", "ninja", "grpcio-tools"))
        assert "torch" not in wanted


@slow_after_the_first_release
def test_config_settings_name_the_wheel(wheel):
    assert wheel.name == f"renamed-3.0+mine-{PYTHON_TAG}-{PYTHON_TAG}-{PLATFORM}.whl"


@slow_after_the_first_release
def test_the_settings_decide_what_the_wheel_holds(wheel):
    held = members(wheel)
    assert held.keys() >= {
        *("single.py", "modules/.hidden", "modules/_C.so", "modules/_extra.so"),
        *("modules/untagged.so", "modules/limited.abi3.so", "modules/proto/point.proto"),
        *("modules/proto/point_pb2.py", "modules/proto/point_pb2.pyi"),
    }
    assert any(name.startswith("modules/tagged.cpython-") for name in held)
    assert not held.keys() & {"modules/drafts/plan.txt", "modules/_fallback.so", "modules/_gpu.so"}
    lines = held["renamed-3.0+mine.dist-info/METADATA"].decode().splitlines()
    assert any(line.startswith("Requires-Dist: torch==") and line.endswith(".*") for line in lines)
    assert any("protobuf>=" in line and 'extra == "proto"' in line for line in lines)


@pytest.mark.slow
def test_the_prepared_metadata_is_that_of_the_wheel(project, wheel, tmp_path):
    arguments = {"metadata_directory": str(tmp_path), "config_settings": SETTINGS | IDENTITY}
    file = hook(project, "prepare_metadata_for_build_wheel", **arguments) + "/METADATA"
    assert (tmp_path / file).read_bytes() == members(wheel)[file]
    arguments["config_settings"] = SETTINGS
    folder = hook(project, "prepare_metadata_for_build_editable", **arguments)
    assert "Name: stored-modules\n" in (tmp_path / folder / "METADATA").read_text()


@slow_after_the_first_release
def test_the_settings_reach_the_compiler_and_the_linker(wheel, python, tmp_path):
    shutil.unpack_archive(wheel, tmp_path, "zip")
    script = """if True:
        import ctypes, modules._opforge
        modules._opforge.load()
        from modules import limited, tagged, untagged
        from modules.proto.point_pb2 import Point
        print(ctypes.CDLL("modules/_C.so").linked_answer(), Point(x=7).x)
        print(limited.__doc__, tagged.__doc__, untagged.__doc__)
    """
    printed = run(python, "-c", script, cwd=tmp_path).stdout.split()
    assert printed == ["54321", "7", "compiled", "compiled", "compiled"]


@slow_after_the_first_release
def test_an_editable_wheel_points_at_sources_that_were_built_in_place(project, tmp_path):
    arguments = {"config_settings": SETTINGS, "metadata_directory": None}
    name = hook(project, "build_editable", wheel_directory=str(tmp_path), **arguments)
    assert name.startswith("stored_modules-2.5-")
    held = members(tmp_path / name)
    assert any(str(project.root / "src").encode() in held[n] for n in held if n.endswith(".pth"))
    assert (project.root / "src/modules/_extra.so").is_file()


def test_an_sdist_holds_the_same_sources_and_nothing_that_a_release_placed(
    release, python, own_target, tmp_path
):
    project = release.checkout(tmp_path / "project", own_target)
    project.python = python
    name = hook(project, "build_sdist", sdist_directory=str(tmp_path), config_settings=None)
    with tarfile.open(tmp_path / name) as archive:
        held = set(archive.getnames())
    assert name == "stored_demo-1.0.tar.gz"
    assert held >= set((release.folder / "sdist-members.txt").read_text().split())
    assert not held & {f"stored_demo-1.0/{placed}" for placed in release.files("placed")}


@slow_after_the_first_release
def test_a_wrong_config_setting_exits_with_2(project, tmp_path):
    arguments = {"wheel_directory": str(tmp_path), "config_settings": {"DEBUG": "perhaps"}}
    assert "DEBUG" in hook(project, "build_wheel", expect=2, **arguments)


@slow_after_the_first_release
def test_a_project_with_its_own_copy_of_opforge_need_not_list_newer_dependencies(project):
    """Its `requires` has what opforge needed then, so the hooks must ask for the rest."""
    script = """if True:
        import sys
        sys.modules["pyproject_metadata"] = None
        from opforge import backend
        print(backend.get_requires_for_build_sdist(), backend.get_requires_for_build_wheel())
    """
    output = run(project.python, "-c", script, cwd=project.root).stdout
    assert output.count("pyproject-metadata>=") == 2


@slow_after_the_first_release
def test_a_build_without_isolation_names_a_missing_dependency(release, python, tmp_path):
    script = "import sys; sys.modules['pyproject_metadata'] = None; import opforge.backend as b; "
    project = release.project("stored", tmp_path / "project", python)
    result = run(project.python, "-c", f"{script}b.build_sdist('..')", cwd=project.root, expect=2)
    assert "needs the module pyproject_metadata" in result.stderr
