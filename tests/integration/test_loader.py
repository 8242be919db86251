"""The generated loader. A stand-in for torch gives it versions and GPUs that are not at hand."""

import json
import shutil
import sys

import pytest

from faulty import FAULTS, compile_library, write_distribution, write_torch
from harness import oldest_python, run
from opforge import runtime

LOAD = "from demo import _opforge; _opforge.load()"
FAKE_TORCH = """
import types
__version__ = {version!r}
version = types.SimpleNamespace(cuda=None)
cuda = types.SimpleNamespace(get_device_capability=lambda device: {gpu})
"""


@pytest.fixture(scope="module")
def built(copy_project):
    project = copy_project("demo")
    project.rebuild()
    return project


@pytest.fixture
def site(built, tmp_path):
    return shutil.copytree(built.root / "src", tmp_path / "site")


def attempt(site, script, version="2.13.0", gpu=None, expect=1, env=None, **built_as):
    if version:
        (site / "torch.py").write_text(FAKE_TORCH.format(version=version, gpu=gpu))
    info = site / "demo/_opforge.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | built_as))
    return run(sys.executable, "-SB", "-c", script, cwd=site, expect=expect, **env or {}).stderr


def test_build_info(built):
    script = f"{LOAD}; import json; print(json.dumps(_opforge.build_info()))"
    info = json.loads(built.evaluate(script, OPFORGE_ISA="baseline").splitlines()[-1])
    assert (info["loaded"], info["isa"], info["abi"]) == (["demo._C"], "baseline", "stable")
    assert info["flags"]["USE_FAST"] is False


def test_the_oldest_python_loads_checks_and_explains(built, site):
    write_torch(site)
    check = "import pathlib; from demo import _opforge_fresh as f; f.check(pathlib.Path('..'))"
    run(oldest_python(), "-B", "-c", check, cwd=built.root / "src")
    run(oldest_python(), "-B", runtime.FOLDER / "link_hook.py")
    script = f"{LOAD}; print(_opforge.build_info()['loaded'])"
    assert run(oldest_python(), "-Bc", script, cwd=site).stdout == "['demo._C']\n"
    for name in FAULTS.keys() - {"another Python"}:  # that one is 3.9
        fault = FAULTS[name]
        broken = shutil.copytree(built.root / "src", site / name)
        write_torch(broken, **fault.torch)
        fault.build(broken / "demo/_C.so")
        message = run(oldest_python(), "-Bc", LOAD, cwd=broken, expect=1).stderr
        assert "ImportError: demo cannot load demo._C: " in message


def test_too_old_a_torch(site):
    message = attempt(site, LOAD, version="2.9.1+cpu")
    assert "ImportError: demo cannot run with this torch\n  built: with torch 2." in message
    assert "found: torch 2.9.1+cpu\n  fix: pip install 'torch>=2.10'" in message


def test_no_torch(site):
    assert "ImportError: demo needs torch" in attempt(site, LOAD, version=None)


def test_a_missing_library(site):
    (site / "demo/_C.so").unlink()
    message = attempt(site, LOAD)
    assert "ImportError: demo lacks its library demo._C" in message
    assert "opforge rebuild" in message


def test_a_damaged_library(built, site):
    (site / "demo/_C.so").write_text("no library")
    message = run(built.python, "-c", LOAD, cwd=site, expect=1).stderr
    assert "ImportError: demo cannot load demo._C" in message


@pytest.mark.parametrize("fault", FAULTS)
def test_each_cause_is_told_apart(site, fault):
    write_torch(site, **FAULTS[fault].torch)
    FAULTS[fault].build(site / "demo/_C.so")
    message = attempt(site, LOAD, version=None).partition("ImportError: ")[2]
    assert message.startswith("demo cannot load demo._C: ")
    assert [text for text in FAULTS[fault].texts if text not in message] == [], message


def test_a_module_of_another_python(site):
    write_torch(site)
    file = "demo/_C.cpython-37m-x86_64-linux-gnu.so"
    (site / "demo/_C.so").unlink()
    compile_library(site / file, "void *PyInit__C(void) { return 0; }")
    library = {"name": "demo._C", "file": file, "cuda": False, "cuda_only": False}
    message = attempt(site, LOAD, version=None, libraries=[library])
    assert "cannot load demo._C: it was built for Python 3.7\n" in message
    assert f"opforge rebuild --python {sys.executable}" in message


def test_an_installed_aten_wheel_can_be_replaced_in_spite_of_pips_cache(site):
    (site / "demo/_opforge_placed.json").unlink()
    write_distribution(site, "demo", "1.0+cpu")
    built_as = {"abi": "aten", "torch": "2.11.0", "torch_requirement": "torch==2.11.*"}
    fix = attempt(site, LOAD, **built_as).splitlines()[-1]
    assert fix.startswith("  fix: pip install 'torch==2.11.*'; or, to keep this torch, ")
    assert "--force-reinstall --no-deps --no-cache-dir --no-binary demo demo==1.0`" in fix


def test_fixes_lead_to_the_projects_index(site):
    (site / "demo/_opforge_placed.json").unlink()
    write_distribution(site, "demo", "1.0+cpu")
    index = "https://example.invalid/wheels"
    message = attempt(site, LOAD, abi="aten", torch="2.11.0", index=index)
    assert f"install a build of demo for torch 2.13.0 from {index}/, or compile it" in message
    (site / "demo/_C.so").unlink()
    assert f"--extra-index-url {index}/cpu demo==1.0+cpu`" in attempt(site, LOAD, abi="stable")


@pytest.mark.parametrize(
    ("archs", "gpu", "runs"),
    [
        (["8.0"], (8, 9), True),
        (["8.6"], (8, 0), False),
        (["8.0"], (9, 0), False),
        (["8.0+PTX"], (12, 0), True),
        (["9.0a+PTX"], (10, 0), False),
        (["10.0f+PTX"], (10, 3), True),
        (["10.0f+PTX"], (12, 0), False),
    ],
)
def test_a_gpu_that_the_wheel_has_no_code_for(site, archs, gpu, runs):
    script = "from demo import _opforge; _opforge.check_gpu()"
    message = attempt(site, script, gpu=gpu, expect=int(not runs), cuda="12.0", cuda_archs=archs)
    assert (f"TORCH_CUDA_ARCH_LIST={gpu[0]}.{gpu[1]}" in message) != runs


def test_too_old_a_driver(site):
    (site / "driver.cpp").write_text(
        'extern "C" int cuDriverGetVersion(int* v) { *v = 12040; return 0; }'
    )
    run("c++", "-shared", "-fPIC", "driver.cpp", "-o", "libcuda.so.1", cwd=site)
    script = "from demo import _opforge; _opforge.check_gpu()"
    message = attempt(site, script, env={"LD_LIBRARY_PATH": site}, cuda="13.0")
    assert "needs a newer NVIDIA driver" in message
    assert "a driver for CUDA 12" in message


def test_the_guard_refuses_a_stale_build_or_another_copy(demo, tmp_path):
    for link in ("csrc/include/demo", "csrc/include/again"):
        (demo.root / link).symlink_to("..")
    demo.rebuild()
    script = "import pathlib; from demo._opforge_fresh import check; check(pathlib.Path({!r}))"
    check = script.format(str(demo.root))
    assert demo.evaluate(check) == ""
    assert "another copy" in demo.evaluate(script.format(str(tmp_path)), expect=1)
    demo.write("csrc/new.cpp", "")
    assert "files were added" in demo.evaluate(check, expect=1)
    demo.edit("csrc/include/answer.h", "42", "43")
    assert "older than" in demo.evaluate(check, expect=1)
