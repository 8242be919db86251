"""A version that setuptools-scm takes from git, by every route into a package."""

import os
import shutil
import tomllib
from unittest.mock import Mock

import pytest

from harness import Project, context, members, need, run
from opforge.base import process
from opforge.base.errors import ConfigError
from opforge.compile import engine
from opforge.package import git_version, packing, sdist
from opforge.package.dist_info import Identity
from opforge.project.loading import load
from opforge.workflows import wheel as wheel_workflow
from opforge.workflows.building import BuildRequest

FILE = "src/demo/_version.py"


def git(project, *arguments):
    run("git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments, cwd=project.root)


@pytest.fixture
def untracked(demo):
    demo.edit("pyproject.toml", 'version = "1.0"', 'dynamic = ["version"]')
    table = f'[tool.setuptools_scm]\nroot = ".."\nversion_file = "{FILE}"\n'
    demo.edit("pyproject.toml", "[tool.opforge]", f"{table}[tool.opforge]")
    return demo


@pytest.fixture
def tagged(untracked):
    need("git")
    untracked.write(".gitignore", "_version.py\n")
    for command in ("init ..", "add .", "commit -m first", "tag v2.5"):
        git(untracked, *command.split())
    return untracked


@pytest.mark.long
def test_a_wheel_and_the_wheel_from_its_sdist_agree(tagged, tmp_path):
    git(tagged, "commit", "--allow-empty", "-m", "second")
    wheel = tagged.wheel()
    version = wheel.name.split("-")[1]
    assert version.startswith("2.6.dev1+g")
    assert version.encode() in members(wheel)["demo/_version.py"]
    source = sdist.build(load(tagged.root), tmp_path, Identity(), context())
    shutil.unpack_archive(source, tmp_path, filter="data")
    unpacked = Project(tmp_path / f"demo-{version}", tagged.python)
    assert members(unpacked.wheel()) == members(wheel)


def test_another_version_reaches_the_version_file_of_an_sdist(tagged, tmp_path):
    tagged.write(FILE, "version = '2.5'")
    nightly = Identity(version="2.5.dev1")
    shutil.unpack_archive(
        sdist.build(load(tagged.root), tmp_path, nightly, context()), tmp_path, filter="data"
    )
    root = tmp_path / "demo-2.5.dev1"
    assert tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"] == "2.5.dev1"
    assert "'2.5.dev1'" in (root / FILE).read_text()
    assert (tagged.root / FILE).read_text() == "version = '2.5'"


@pytest.mark.long
def test_a_link_follows_commits_and_tags_and_a_no_op_asks_nobody(tagged, own_target, monkeypatch):
    def linked(**variables):
        tagged.opforge("rebuild", **variables)
        script = "import importlib.metadata as m, demo._version as v; "
        script += "assert m.version('demo') == v.version; print(v.version)"
        return run(own_target, "-c", script, cwd="/").stdout.strip()

    tagged.python = own_target
    assert linked() == "2.5"
    git(tagged, "commit", "--allow-empty", "-m", "second")
    assert linked().startswith("2.6.dev1+g")
    git(tagged, "tag", "v3.0")
    assert linked() == "3.0"
    assert linked(SETUPTOOLS_SCM_PRETEND_VERSION="7") == "7"
    assert linked() == "3.0"
    monkeypatch.setattr(process, "attempt", None)
    assert git_version.as_of_last_commit(load(tagged.root), os.environ) == "3.0"


def test_without_git_the_error_names_the_ways_out(untracked):
    with pytest.raises(ConfigError, match="fallback_version"):
        packing.version(load(untracked.root), os.environ)
    untracked.edit("pyproject.toml", 'root = ".."', 'fallback_version = "0.3"')
    assert packing.version(load(untracked.root), os.environ) == "0.3"
    untracked.edit("pyproject.toml", "fallback_version", "fallback_versoin")
    with pytest.raises(ConfigError, match="fallback_versoin"):
        packing.version(load(untracked.root), os.environ)


def test_a_tag_that_holds_no_version_is_named(tagged):
    git(tagged, "commit", "--allow-empty", "-m", "second")
    git(tagged, "tag", "release/v3.0")
    with pytest.raises(ConfigError, match=r"in the tag 'release/v3\.0'"):
        packing.version(load(tagged.root), os.environ)


def test_the_folder_of_a_version_file_is_made(tagged):
    tagged.edit("pyproject.toml", FILE, "generated/version.txt")
    version = packing.version(load(tagged.root), os.environ)
    assert (tagged.root / "generated/version.txt").read_text() == version


@pytest.mark.long
def test_another_version_is_written_before_a_wheel_compiles(tagged, monkeypatch, tmp_path):
    template = '"generated/version.h"\nversion_file_template = "#define VERSION {version}"'
    tagged.edit("pyproject.toml", f'"{FILE}"', template)
    monkeypatch.setattr(engine, "build", Mock(side_effect=InterruptedError))
    request = BuildRequest(tagged.root, str(tagged.python), {"USE_CUDA": "0"})
    with pytest.raises(InterruptedError):
        wheel_workflow.build_wheel(request, tmp_path, Identity(version="7.0"), context())
    assert (tagged.root / "generated/version.h").read_text() == "#define VERSION 7.0"


def test_a_read_only_header_with_another_version_is_refused(tagged, monkeypatch):
    template = 'version_file_template = "#define V \\"{version}\\""'
    tagged.edit("pyproject.toml", f'"{FILE}"', f'"csrc/version.h"\n{template}')
    project = load(tagged.root)
    git_version.write_files(project, "2.4", os.environ)
    monkeypatch.setattr(git_version.files, "is_writable", lambda _: False)
    git_version.write_files(project, "2.4", os.environ)
    with pytest.raises(ConfigError, match="read-only"):
        git_version.write_files(project, "2.5", os.environ)


def test_a_written_version_stays_whatever_git_says(tagged):
    tagged.edit("pyproject.toml", 'dynamic = ["version"]', 'version = "1.0"')
    environ = {**os.environ, "SETUPTOOLS_SCM_PRETEND_VERSION": "7"}
    text = packing.core_metadata(load(tagged.root), packing.Metadata(), environ)
    assert "\nVersion: 1.0\n" in text
    assert not (tagged.root / FILE).exists()
