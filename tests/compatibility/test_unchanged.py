"""A project whose setup.py says what to build, and the checkout that a release built from it."""

import json
import tarfile

import pytest

from compatibility.stored import (
    INFO,
    PLATFORM,
    PYTHON_TAG,
    files_in,
    hook,
    losses,
    promised,
    public,
    releases_with,
    site_packages,
    torch_values,
)
from harness import members, opforge, run

pytestmark = releases_with("unchanged")

RECORD = "unchanged/_opforge.json"


@pytest.fixture(scope="module")
def built(release, tmp_path_factory, make_full_environment):
    """It is rebuilt with an argument that changes both the library and the generated module."""
    folder = tmp_path_factory.mktemp("unchanged") / "project"
    project = release.checkout(folder, make_full_environment(), "unchanged")
    project.cache = {"XDG_CACHE_HOME": folder.with_name("cache")}
    project.output = project.opforge("rebuild", SETUP_ARGS="--thousand", **project.cache).output
    return project


@pytest.fixture
def project(release, tmp_path, make_full_environment):
    return release.project("unchanged", tmp_path / "project", make_full_environment())


def answer(python):
    """From the project's own script, which the link or the wheel installs."""
    return run(python, python.with_name("unchanged-answer"), cwd="/").stdout.split()[1:]


def test_a_rebuild_replaces_what_the_release_placed(built):
    assert "warning" not in built.output
    assert answer(built.python) == ["1142", "1100"]
    assert len(list(built.root.glob("unchanged/*.so"))) == 1
    assert len(list(site_packages(built.python).glob("stored_unchanged-*.dist-info"))) == 1


def test_info_keeps_its_json(built):
    info = built.info("-C", "SETUP_ARGS=--thousand")
    flags = {"WITH_HUNDRED": True, "USE_RELEASED_WHEEL": True, "USE_PCH": True}
    flags |= dict.fromkeys(("USE_CUDA", "USE_ROCM", "DEBUG", "NO_TEST", "RERUN_SETUP"), False)
    flags |= {"USE_LEAN_HEADERS": True, "USE_ASAN": False, "USE_UBSAN": False}
    then = {"name": "stored-unchanged", "abi": "aten", "python": str(built.python), "flags": flags}
    then["libraries"] = {"unchanged._C": ["csrc/module.cpp"]}
    assert losses(info, INFO | then) == []
    assert info["jobs"] >= 1
    assert info["origins"].keys() >= {*flags, "USE_CCACHE", "MAX_JOBS", "TORCH_CUDA_ARCH_LIST"}
    assert isinstance(info["build_dir"], str)  # a cache, whose place is not promised


def test_clean_after_that_rebuild_leaves_nothing_of_either_build(release, built, tmp_path):
    """No test after this one can use `built`."""
    built.opforge("clean", **built.cache)
    written = files_in(release.project("unchanged", tmp_path / "project").root)
    left = files_in(built.root)
    assert {name: left[name] for name in left if "__pycache__" not in name} == written
    assert not (built.root / "build/opforge").exists()
    assert list(site_packages(built.python).glob("*stored*")) == []
    assert not built.python.with_name("unchanged-answer").exists()


@pytest.mark.slow
def test_it_needs_no_settings(release, own_target, tmp_path):
    project = release.checkout(tmp_path / "project", own_target, "unchanged")
    (project.root / "pyproject.toml").unlink()
    assert "warning" not in project.opforge("rebuild", USE_CUDA=0).output
    assert answer(project.python) == ["42", "0"]
    assert project.info(USE_CUDA=0)["libraries"] == {"unchanged._C": ["csrc/module.cpp"]}
    assert project.wheel().name.startswith("stored_unchanged-4.7-")


@pytest.mark.slow
def test_an_input_or_the_flag_runs_setup_py_again(project, tmp_path):
    log = tmp_path / "runs"
    log.touch()

    def runs(*arguments):
        before = log.read_text()
        project.rebuild(*arguments, RUNS_LOG=log)
        return log.read_text() != before

    assert runs()
    assert not runs()
    project.write("notes/plan.txt", "edited")
    assert runs()
    assert runs("-C", "RERUN_SETUP=1")


@pytest.mark.slow
def test_the_projects_tests_pass(project):
    assert "1 passed" in project.opforge("test").output


@pytest.mark.slow
def test_a_new_wheel_holds_what_the_released_one_held(release, project):
    wheel, values = project.wheel(), torch_values(project.python)
    assert wheel.name == f"stored_unchanged-4.7-{PYTHON_TAG}-{PYTHON_TAG}-{PLATFORM}.whl"
    now, then = members(wheel), release.files("unchanged/wheel", **values)
    assert now.keys() >= {name for name in public(then) if name.startswith("unchanged/")}
    pin = f"Requires-Dist: torch=={values['TORCH_RELEASE']}.*\n"
    assert pin in now["stored_unchanged-4.7.dist-info/METADATA"].decode()
    assert losses(json.loads(now[RECORD]), promised(json.loads(then[RECORD]))) == []
    assert "answer: 142 100" in opforge("smoke", wheel, "--python", project.python).output


@pytest.mark.slow
def test_every_hook_of_the_backend_serves_it(release, project, tmp_path):
    out, stem = str(tmp_path), "stored_unchanged-4.7"
    for kind in ("wheel", "editable"):
        assert isinstance(hook(project, f"get_requires_for_build_{kind}"), list)
        folder = hook(project, f"prepare_metadata_for_build_{kind}", metadata_directory=out)
        assert folder == f"{stem}.dist-info"
        assert (tmp_path / hook(project, f"build_{kind}", wheel_directory=out)).is_file()
    assert list(project.root.glob("unchanged/_C.*.so"))
    assert isinstance(hook(project, "get_requires_for_build_sdist"), list)
    with tarfile.open(tmp_path / hook(project, "build_sdist", sdist_directory=out)) as archive:
        held = {name.removeprefix(f"{stem}/") for name in archive.getnames()}
    assert held >= {"PKG-INFO", "pyproject.toml", "setup.py", "csrc/module.cpp"}


@pytest.mark.slow
def test_its_release_settings_give_the_same_wheels(project):
    environment = project.python.parent.parent
    listed = project.opforge("release", "--builder", "host", "--list", VIRTUAL_ENV=environment)
    assert json.loads(listed.stdout) == ["torch213.cpu"]
