"""Published projects under USE_STABLE_ABI=1, with no source edited.

OPFORGE_TEST_OTHER_PYTHONS lists interpreters with other releases of torch, and with pytest.
OPFORGE_TEST_CHECKOUTS is a folder with NAME/test for each project whose sdist lacks its tests.
It is on their path, for the package fast_soft_sort that torchsort compares itself with.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import machine_code
import real_projects
from harness import Project, need, opforge, run
from real_projects import BUILD_VARIABLES, PUBLISHED, unpack_from_index

pytestmark = pytest.mark.slow

STABLE = BUILD_VARIABLES | {"USE_STABLE_ABI": 1}
WITH_CUDA = (
    *("spatial-correlation-sampler", "torch-discounted-cumsum", "torch-linear-assignment"),
    *("torchlpc", "torchsort", "warp-rnnt"),
)
FOR_THE_CPU = ("fairseq", "inplace-abn", "torch-cluster", "torch-scatter", "torch-spline-conv")
FOR_THE_CPU += ("chamferdist",)
WITH_OWN_TESTS = ("torch-cluster", "torch-scatter", "torch-spline-conv", "torchsort")
# SciPy takes no half floats, and the newest torch has no TorchScript.
NOT_OF_THE_LIBRARY = re.compile(r"type other than float or double|'torch.jit' has no attribute")
MISFITS = {
    "auto-gptq": "its sdist lacks a header, so its own build fails too",
    "flash-attn": "it draws from Philox's state",
    "megablocks": "it calls functions that CUDA 13 has dropped",
    "nerfacc": "it draws from Philox's state",
    "torch-points-kernels": "a file without torch's headers lacks <memory>",
    "torchpairwise": "its own build demands an older torch",
    "tvdcn": "likewise",
}
REQUIREMENTS = {requirement.partition("==")[0]: requirement for requirement in PUBLISHED}


def unpacked(name, folder, python):
    return Project(unpack_from_index(REQUIREMENTS[name], folder), python)


def installed(wheel):
    run(sys.executable, "-m", "zipfile", "-e", wheel, wheel.with_name("site"))
    return wheel.with_name("site")


@pytest.fixture(scope="module")
def front_ends(tmp_path_factory):
    home = tmp_path_factory.mktemp("compilers")
    return real_projects.with_stand_ins(home, "front_end_compiler.py") | {"USE_CCACHE": 0}


@pytest.mark.parametrize("name", sorted(REQUIREMENTS.keys() - {*WITH_CUDA, *MISFITS}))
def test_it_gets_through_the_front_ends(name, cuda_python, front_ends, tmp_path):
    project = unpacked(name, tmp_path / "project", cuda_python)
    assert project.wheel(USE_CUDA=1, timeout=3600, **STABLE, **front_ends)


@pytest.mark.parametrize("name", WITH_CUDA)
def test_its_kernels_are_those_of_its_own_build(name, cuda_python, tmp_path):
    need("nvcc", "cuobjdump")
    wheel = unpacked(name, tmp_path / "project", cuda_python).wheel(USE_CUDA=1, **STABLE)
    opforge("audit", wheel)
    with_code = (f for f in installed(wheel).rglob("*.so") if b".nv_fatbin" in f.read_bytes())
    ours = {key: code for file in with_code for key, code in machine_code.kernels(file).items()}

    root = unpacked(name, tmp_path / "own", cuda_python).root
    # Only nvcc's objects count, so the other compiler gets empty sources, and the link may fail.
    for source in root.rglob("*.cpp"):
        source.write_text("")
    variables = BUILD_VARIABLES | real_projects.with_nvidias_headers(cuda_python)
    variables |= dict.fromkeys(("FORCE_CUDA", "USE_CUDA", "TORCH_NO_COMPILER_WRAPPER"), "1")
    run(cuda_python, "-c", real_projects.OWN_BUILD_BESIDE_A_GPU, cwd=root, expect=None, **variables)
    with_code = (f for f in root.glob("build/**/*.o") if b".nv_fatbin" in f.read_bytes())
    theirs = {key: code for file in with_code for key, code in machine_code.kernels(file).items()}
    assert theirs
    assert sorted(ours) == sorted(theirs)
    assert [key for key in theirs if ours[key] != theirs[key]] == []
    print(f"{name}: {len(theirs)} kernels agree")


@pytest.mark.parametrize("name", sorted({*FOR_THE_CPU, *WITH_OWN_TESTS}))
def test_one_wheel_serves_each_torch(name, target, tmp_path):
    project = unpacked(name, tmp_path / "project", target)
    wheel = project.wheel(USE_CUDA=0, **STABLE)
    opforge("audit", wheel)
    if name not in WITH_OWN_TESTS:
        return
    if not (checkouts := os.environ.get("OPFORGE_TEST_CHECKOUTS")):
        pytest.skip("it was built; set OPFORGE_TEST_CHECKOUTS to run its own tests")
    tests = next(filter(Path.is_dir, (project.root / "tests", Path(checkouts, name, "test"))))
    tests = shutil.copytree(tests, tmp_path / "tests")
    others = os.environ.get("OPFORGE_TEST_OTHER_PYTHONS", "").split(os.pathsep)
    path = os.pathsep.join([str(installed(wheel)), checkouts])
    for python in filter(None, [target, *others]):
        command = [python, "-m", "pytest", "-q", "--tb=line", "--continue-on-collection-errors"]
        result = run(*command, cwd=tests, expect=None, PYTHONPATH=path, COLUMNS=400)
        lines = result.stdout.splitlines()
        print(f"{name} under {python}: {lines[-1]}")
        failures = [line for line in lines if line.startswith(("FAILED", "ERROR"))]
        assert [line for line in failures if not NOT_OF_THE_LIBRARY.search(line)] == []
        assert "passed" in lines[-1] or failures
        assert "Traceback" not in result.stderr
