import json
import re
import shutil
import sys
import tomllib

import pytest

from harness import REPOSITORY, Project, need, opforge, run
from opforge.project import origin
from opforge.release.builders import cibuildwheel


@pytest.fixture(scope="module")
def started(tmp_path_factory, target):
    root = tmp_path_factory.mktemp("init") / "My-Ops"
    opforge("init", root, "--cuda")
    return Project(root, target)


@pytest.mark.long
def test_its_tests_pass_and_its_wheel_runs(started):
    assert "3 passed" in started.opforge("test", USE_CUDA=0).output
    wheel = started.wheel(USE_CUDA=0)
    assert wheel.name.startswith("my_ops-0.1.0-py3-none-")
    assert "smoke script passed" in opforge("smoke", wheel, "--python", started.python).output


@pytest.mark.long
def test_its_cuda_kernel_builds(started):
    need("nvcc")
    started.rebuild(USE_CUDA=1, TORCH_CUDA_ARCH_LIST="8.0")
    assert (started.root / "src/my_ops/_C_cuda.so").is_file()


def test_its_noxfile_finds_opforge_among_other_requirements(started, tmp_path):
    (tmp_path / "noxfile.py").write_text((started.root / "noxfile.py").read_text())
    (tmp_path / "pyproject.toml").write_text('build-system.requires = ["torch", "opforge @ URL"]')
    script = "import noxfile; print(noxfile.OPFORGE)"
    assert run(sys.executable, "-c", script, cwd=tmp_path).stdout == "opforge @ URL\n"


def test_its_noxfile_has_the_public_sessions(started):
    listed = run(sys.executable, "-m", "nox", "--list", cwd=started.root).stdout
    public = {
        "rebuild",
        "wheel",
        "smoke",
        "release",
        "publish",
        "tests",
        "lint",
        "bench",
        "info",
        "clean",
    }
    assert set(re.findall(r"(?m)^[*-] (\w+)", listed)) == public


def test_without_cuda_and_beside_a_readme(tmp_path):
    project = Project(tmp_path / "plain", None)
    project.write("README.md", "mine")
    opforge("init", project.root)
    assert (project.root / "README.md").read_text() == "mine"
    assert "CUDA" not in (project.root / "ops.yaml").read_text()
    assert not list(project.root.rglob("*.cu"))
    document = tomllib.loads((project.root / "pyproject.toml").read_text())
    assert document["build-system"]["requires"] == [f"opforge @ {REPOSITORY.as_uri()}"]
    assert cibuildwheel.defaults().items() <= document["tool"]["cibuildwheel"].items()


@pytest.mark.parametrize("name", ["ops.yaml", "csrc"])
def test_it_overwrites_nothing(tmp_path, name):
    project = Project(tmp_path / "taken", None)
    project.write(name, "mine")
    assert name in opforge("init", project.root, expect=2).output
    assert [path.read_text() for path in project.root.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["2fast", "class", "torch", "json", "a b", "template", "é"])
def test_a_name_that_cannot_work(tmp_path, name):
    assert "cannot be" in opforge("init", tmp_path / name, expect=2).output
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ({"url": "file:///a/opforge.whl", "archive_info": {}}, "opforge @ file:///a/opforge.whl"),
        (
            {"url": "https://example.org/r", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "opforge @ git+https://example.org/r@abc",
        ),
        (None, "opforge==0.1.0"),
    ],
)
def test_the_tool_is_named_by_where_it_came_from(tmp_path, monkeypatch, recorded, expected):
    site = Project(tmp_path, None)
    site.write("opforge-0.1.0.dist-info/METADATA", "Name: opforge\nVersion: 0.1.0\n")
    if recorded:
        site.write("opforge-0.1.0.dist-info/direct_url.json", json.dumps(recorded))
    monkeypatch.setattr("opforge.__file__", str(tmp_path / "opforge/__init__.py"))
    monkeypatch.setattr("opforge.__version__", "0.1.0")
    assert origin.requirement() == expected


@pytest.mark.slow
def test_an_installed_tool_takes_a_new_project_to_a_smoke_tested_wheel(tmp_path, own_target):
    run(sys.executable, "-m", "venv", tmp_path / "tool")
    run(tmp_path / "tool/bin/pip", "install", REPOSITORY)
    run(tmp_path / "tool/bin/opforge", "init", "fresh", cwd=tmp_path)
    sessions = ("lint", "rebuild", "tests", "bench", "wheel", "smoke", "info", "clean")
    active = {"VIRTUAL_ENV": own_target.parent.parent}
    result = run(sys.executable, "-m", "nox", "-s", *sessions, cwd=tmp_path / "fresh", **active)
    assert "Smoke test passed" in result.output


@pytest.mark.slow
def test_clangd_understands_the_cuda_kernel(tmp_path, target):
    clangd = next(filter(shutil.which, (f"clangd-{n}" for n in range(30, 20, -1))), "clangd")
    need("nvcc", clangd)
    opforge("init", tmp_path / "ours", "--cuda")
    project = Project(tmp_path / "ours", target)
    project.rebuild(USE_CUDA=1)
    check = (clangd, "--check=csrc/scale.cu", "--check-locations=false")
    assert "0 errors" in run(*check, cwd=project.root).output
    project.edit("csrc/scale.cu", "threadIdx.x", "threadIdx.w")
    assert "no member named 'w'" in run(*check, cwd=project.root, expect=3).output
