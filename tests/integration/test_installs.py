"""The real extension and the tool, installed from the last commit as a user would."""

import re
import shutil
import sys

import pytest

from harness import CMAKE, PROJECTS, REPOSITORY, Project, members, need, opforge, run

pytestmark = pytest.mark.slow

USE = """
import torch, normkernels.functional as F, normkernels.proto.statistics_pb2, pathlib, normkernels
assert (pathlib.Path(normkernels.__file__).parent / "include/normkernels/layer.h").exists()
x = torch.randn(4, 9)
torch.testing.assert_close(F.layer_norm(x, [9]), torch.nn.functional.layer_norm(x, [9]))
"""
CONSUMER = """
cmake_minimum_required(VERSION 3.19)
project(server CXX)
find_package(normkernels CONFIG REQUIRED)
add_executable(server layer.cpp)
target_link_libraries(server PRIVATE normkernels::normkernels)
"""


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    need("git")
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "-q", REPOSITORY, folder)
    return folder


def pip_install(python, *arguments):
    run(sys.executable, "-m", "pip", "--python", python, "install", *arguments, cwd="/")


@pytest.mark.parametrize(
    "arguments",
    [
        "{clone}/extension[proto]",
        "-e {clone}/extension[proto] -CNO_TEST=1",
        "protobuf git+file://{clone}#subdirectory=extension",
    ],
)
def test_pip_installs_the_extension(clone, own_target, arguments):
    pip_install(own_target, *(word.format(clone=clone) for word in arguments.split()))
    run(own_target, "-c", USE, cwd="/")
    run(own_target, "-c", "import opforge", cwd="/", expect=1)


def test_a_wheel_from_the_sdist_serves_python_and_cpp(clone, own_target, tmp_path):
    run(sys.executable, "-m", "build", "-CUSE_CUDA=0", "--outdir", tmp_path, clone / "extension")
    pip_install(own_target, f"{next(tmp_path.glob('*.whl'))}[proto]")
    run(own_target, "-c", USE, cwd="/")

    (tmp_path / "CMakeLists.txt").write_text(CONSUMER)
    shutil.copy(clone / "extension/tests/cpp/layer.cpp", tmp_path)
    prefixes = run(own_target, "-c", "import sys; print(*sys.path[1:], sep=';', end='')").stdout
    run(CMAKE, "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefixes}", cwd=tmp_path)
    run(CMAKE, "--build", "build", cwd=tmp_path)
    run(tmp_path / "build/server")
    assert "libpython" not in run("ldd", tmp_path / "build/server").stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_tool_builds_the_example(clone, own_target, tmp_path, source):
    url = f"git+file://localhost{clone}"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "tool")
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, clone)
    pip_install(tmp_path / "tool/bin/python", next(tmp_path.glob("*.whl"), url))
    project = Project(shutil.copytree(PROJECTS / "demo", tmp_path / "demo"), own_target)
    project.edit("pyproject.toml", "git+file:///path/to/clone", url)
    run(tmp_path / "tool/bin/opforge", "rebuild", "--python", own_target, cwd=project.root)
    assert project.call() == 42
    pip_install(own_target, project.root)
    script = "import demo._opforge as d; d.load(); print(d.__file__)"
    assert "site-packages" in run(own_target, "-c", script, cwd="/").stdout


def test_the_example_goes_from_uv_to_a_cuda_wheel_that_loads(clone):
    need("nvcc")
    example = clone / "examples/linears"
    run("git", "tag", "v7.0", cwd=clone)
    run(sys.executable, "-m", "uv", "run", "smoke.py", cwd=example)
    opforge("wheel", cwd=example)
    (wheel,) = example.glob("wheels/cu*/linears-7.0-py3-none-*.whl")
    opforge("audit", wheel)
    smoke = opforge("smoke", wheel, "--python", example / ".venv").output
    assert re.search(r"cuda +(loaded|ran)", smoke), smoke
    assert b"Requires-Dist: nvidia-cublas" in members(wheel)["linears-7.0.dist-info/METADATA"]
