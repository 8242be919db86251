import site
import sys
import sysconfig
from pathlib import Path

import pytest

from compatibility.stored import DATA, RELEASES, Release, site_packages
from harness import REPOSITORY, Project, make_environment

SMALLEST = """
[project]
name = "demo"
version = "1.0"

[tool.opforge]
packages = ["src/demo"]
libraries."demo._C".sources = ["answer.cpp"]
"""


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    """Each test that asks for this runs once for every release under data/."""
    return Release(DATA / request.param)


@pytest.fixture(autouse=True)
def _offline(request, monkeypatch, tmp_path):
    """A quick test that reaches for a package index by mistake fails at once."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("UV_OFFLINE", "1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def make_full_environment(tmp_path_factory, torch_python):
    """Makes an environment that sees torch, pytest, and this checkout's opforge."""

    def make():
        python = make_environment(tmp_path_factory.mktemp("environment"), torch_python)
        if site_packages(python).parent.name != "python{}.{}".format(*sys.version_info):
            pytest.fail("OPFORGE_TEST_PYTHON must be the same minor version as this Python")
        folders = [str(REPOSITORY / "build_tools"), *site.getsitepackages()]
        # Read before shared.pth, so that protoc finds the protobuf that it was installed with.
        (site_packages(python) / "all_tools.pth").write_text("\n".join(folders) + "\n")
        (python.parent / "patchelf").symlink_to(Path(sysconfig.get_path("scripts"), "patchelf"))
        return python

    return make


@pytest.fixture
def smallest(tmp_path, target):
    """A project that builds in a second or two."""
    project = Project(tmp_path / "smallest", target)
    project.write("pyproject.toml", SMALLEST)
    project.write("src/demo/__init__.py", "")
    exported = 'extern "C" __attribute__((visibility("default")))'
    project.write("answer.cpp", f"{exported} int answer() {{ return 41; }}\n")
    return project
