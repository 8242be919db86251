"""A project that has only GPU code, and the wheel without a library that a release built for it."""

import json

import pytest

from compatibility.stored import losses, promised, public, releases_with, zipped
from harness import members, need, opforge

pytestmark = releases_with("gpu")

RECORD = "stored_gpu/_opforge.json"
FOR_ONE_GPU = {"USE_CUDA": 1, "TORCH_CUDA_ARCH_LIST": "8.0"}


@pytest.fixture
def project(release, tmp_path, target):
    return release.project("gpu", tmp_path / "project", target)


@pytest.fixture
def wheel(release, tmp_path):
    return zipped(tmp_path, {n: text.encode() for n, text in release.files("gpu/wheel").items()})


def test_the_wheel_passes_its_audit(wheel):
    assert json.loads(opforge("audit", "--json", wheel).stdout)["passed"] is True


@pytest.mark.slow
def test_the_wheel_passes_its_smoke_test(wheel, target):
    assert "ran on any [] 1.0" in opforge("smoke", wheel, "--python", target).output


@pytest.mark.parametrize(
    "options",
    [("--platform", "any"), pytest.param(("-C", "USE_CUDA=0"), marks=pytest.mark.slow)],
    ids=" ".join,
)
def test_a_new_wheel_holds_what_the_released_one_held(project, wheel, options):
    built = project.wheel(*options)
    assert built.name == wheel.name
    now, then = members(built), members(wheel)
    assert now.keys() >= {name for name in public(then) if name.startswith("stored_gpu/")}
    assert losses(json.loads(now[RECORD]), promised(json.loads(then[RECORD]))) == []
    metadata = "stored_gpu-3.1.dist-info/METADATA"
    wanted = {line for line in then[metadata].splitlines() if line.startswith(b"Requires-Dist")}
    assert wanted <= set(now[metadata].splitlines())


def test_its_release_settings_give_the_same_variants(project):
    listed = project.opforge("release", "--list").stdout
    assert sorted(json.loads(listed)) == ["cpu", "cu130", "rocm64"]


def test_the_architectures_decide_which_groups_are_built(project):
    need("nvcc")
    info = project.info(**FOR_ONE_GPU)
    assert info["libraries"] == {"stored_gpu._C": ["csrc/ones.cu"]}
    assert any("hopper" in name for name in info["left_out"])


@pytest.mark.slow
def test_a_kernel_written_against_the_cuda_helpers_builds(project):
    need("nvcc")
    assert json.loads(members(project.wheel(**FOR_ONE_GPU))[RECORD])["cuda_archs"] == ["8.0"]
