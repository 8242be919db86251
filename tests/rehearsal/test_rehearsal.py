"""From a tag to `pip install NAME`, with the release workflow's steps.

The builds, gh, twine, pip, uv and the package server are real. GitHub is a stand-in on loopback.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import real_projects
from harness import Project, copy_tracked, need, opforge, run
from loopback_github import LoopbackGitHub
from opforge.base import defaults
from opforge.toolchain import uv

pytestmark = pytest.mark.slow

TORCH, LATER_TORCH = defaults.table("torch")["default"], "2.14.1"
ONE_ARCHITECTURE = {"TORCH_CUDA_ARCH_LIST": "8.0"}
MODULE = """\
#include <c10/util/thread_name.h>
#include <pybind11/pybind11.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("name", &c10::getThreadName); }
"""
SCATTER = """\
import torch, torch_scatter
largest = torch_scatter.scatter_max(torch.tensor([1.0, 5.0, 2.0]), torch.tensor([0, 0, 1]))[0]
assert largest.tolist() == [5.0, 2.0]
"""


@pytest.fixture
def github(tmp_path):
    need("gh", "podman", "mmdebstrap", "micromamba")
    with LoopbackGitHub(tmp_path / "github") as server:
        yield server


@pytest.fixture
def pypi(tmp_path):
    """It sends installers on to the usual index for what it does not have."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "pypi").mkdir()
    command = [sys.executable, "-m", "pypiserver", "run", "-i", "127.0.0.1", "-p", str(port)]
    command += ["--authenticate=.", "--passwords=.", "--hash-algo=sha256", tmp_path / "pypi"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        while server.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
        server.terminate()


@pytest.fixture
def ship(github, pypi, tmp_path):
    """Tags a version, and takes the workflow's steps, each in a fresh clone."""

    def clone(tag, name):
        run("git", "clone", "--branch", tag, github.repository, tmp_path / tag / name)
        return tmp_path / tag / name

    def ship(top, version, project=".", variants=None):
        tag, out = f"v{version}", tmp_path / f"v{version}" / "artifacts"
        github.push(top, tag)
        listed = opforge("release", clone(tag, "plan") / project, f"--tag={tag}", "--list").stdout
        for variant in variants or json.loads(listed):
            options = ("--builder=local", "--variant", variant, "--out", out / variant)
            root = clone(tag, variant) / project
            print(opforge("release", root, f"--tag={tag}", *options, timeout=None).stdout)
        print(said := opforge("publish", out, cwd=clone(tag, "publish"), **github.variables).stdout)
        twine = (sys.executable, "-m", *shlex.split(re.search("twine upload .*", said)[0]))
        run(*twine, "--repository-url", pypi, "--username=none", "--password=none")

    return ship


@pytest.fixture
def install(pypi, tmp_path):
    """Into a fresh environment, on a machine where no compiler works. Returns its Python."""

    def install(installer, name, *first, limit=TORCH):
        folder = tmp_path / "user"
        shutil.rmtree(folder, ignore_errors=True)
        run(sys.executable, "-m", "venv", folder)
        python, limits = folder / "bin/python", folder / "constraints.txt"
        limits.write_text(f"torch<={limit}\n")  # a newer one is a download of gigabytes
        variables = uv.variables(os.environ | {"PIP_INDEX_URL": f"{pypi}/simple/"})
        variables |= dict.fromkeys(("PIP_CONSTRAINT", "UV_CONSTRAINT"), limits)
        variables |= dict.fromkeys(("CC", "CXX", "CUDACXX"), "no-such-compiler")
        variables |= {"UV_PYTHON": python, "XDG_CACHE_HOME": folder / "cache"}
        program = [folder / "bin/pip"] if installer == "pip" else [*uv.COMMAND, "pip"]
        for requirement in first:
            run(*uv.COMMAND, "pip", "install", requirement, cwd=folder, **variables)
        run(*program, "install", name, cwd=folder, **variables)
        return python

    return install


def version_and_variant(python, package):
    script = (
        f"from {package}._opforge import build_info as i; print(i()['version'], i()['variant'])"
    )
    return run(python, "-c", script, cwd="/").stdout.split()


def set_version(project, version):
    text = (project.root / "pyproject.toml").read_text()
    project.write("pyproject.toml", re.sub('(?m)^version = ".*"', f'version = "{version}"', text))


def test_normkernels(ship, install, github, tmp_path):
    top = copy_tracked(".", tmp_path / "repository")
    project = Project(top / "extension", None)
    project.configure("release", platforms=[])  # only this machine's
    project.configure("release", "variants", "cu128", flags=ONE_ARCHITECTURE)
    matrix = [("3.12", "2.10"), ("3.11", f"{TORCH}+cpu"), ("3.13", "newest")]
    for version, installer, variants in (
        ("0.2.0", "pip", ["cpu", "cu128"]),
        ("0.3.0", "uv", ["cu128"]),
    ):
        set_version(project, version)
        cells = matrix if "cpu" not in variants else matrix[1:2]
        project.configure("release", matrix=[{"python": p, "torch": t} for p, t in cells])
        ship(top, version, "extension", variants)
        python = install(installer, "normkernels")
        assert version_and_variant(python, "normkernels") == [version, "cu128"]
        run(python, "-m", "normkernels._selfcheck", cwd="/")
    earlier = ("normkernels==0.2.0+cpu", "--extra-index-url", f"{github.site}/cpu")
    run(*uv.COMMAND, "pip", "install", "--python", python, *earlier)
    assert version_and_variant(python, "normkernels") == ["0.2.0+cpu", "cpu"]


def test_a_new_aten_project(ship, install, github, tmp_path):
    opforge("init", root := tmp_path / "rehearsed")
    project = Project(root, None)
    project.edit("pyproject.toml", 'dependencies = ["torch>=2.10"]', 'dynamic = ["dependencies"]')
    project.edit("pyproject.toml", 'min-torch = "2.10"\nops = "ops.yaml"\n', 'abi = "aten"\n')
    project.write("csrc/scale.cpp", MODULE)
    project.write("src/rehearsed/__init__.py", "import torch\nfrom ._C import name\n")
    project.write("tests/smoke.py", "import rehearsed\nassert rehearsed.name()\n")
    project.configure("libraries", "rehearsed._C", python_module=True)
    python_version = "{}.{}".format(*sys.version_info)
    project.configure("release", torch=[TORCH], python=[python_version], index=github.site)
    users = {"1.0": [("pip",), ("uv", "torch")], "1.1": [("pip", "torch"), ("uv",)]}
    for version, cases in users.items():
        set_version(project, version)
        ship(root, version)
        for installer, *first in cases:
            python = install(installer, "rehearsed", *first)
            assert version_and_variant(python, "rehearsed") == [version, "cpu"]
            run(python, root / "tests/smoke.py")

    # Its sdist names no path of the maintainer's, and builds where there is a compiler.
    (sdist,) = tmp_path.glob("pypi/rehearsed-1.0.tar.gz")
    pip = (python.with_name("pip"), "install", "--no-cache-dir", "--verbose", sdist)
    assert "compile csrc/scale.cpp" in run(*pip, USE_RELEASED_WHEEL=0).output
    run(python, root / "tests/smoke.py")


def test_a_published_project_with_cuda(ship, install, github, tmp_path, target, monkeypatch):
    root = real_projects.unpack_from_index("torch-scatter==2.1.2", tmp_path / "scatter")
    opforge("migrate", root, "--python", target)
    project = Project(root, None)
    project.write("smoke.py", SCATTER)
    project.write(".gitignore", "build/\n")
    project.configure(smoke="smoke.py")
    flags = ONE_ARCHITECTURE | {"FORCE_ONLY_CUDA": True}
    variants = {"cpu": {}, "cu130": {"cuda": "13.0", "torch": [LATER_TORCH], "flags": flags}}
    python_version = "{}.{}".format(*sys.version_info)
    project.configure("release", variants=variants, torch=[TORCH, LATER_TORCH])
    project.configure("release", python=[python_version], index=github.site)
    ship(root, "2.1.2")
    for torch, variant in ((f"{TORCH}+cpu", "cpu"), (LATER_TORCH, "cu130")):
        monkeypatch.setenv("FORCE_ONLY_CUDA", str(int(variant != "cpu")))  # as it was built
        python = install("pip", "torch-scatter", f"torch=={torch}", limit=LATER_TORCH)
        assert version_and_variant(python, "torch_scatter") == ["2.1.2", variant]
        run(python, "-c", SCATTER, cwd="/")
