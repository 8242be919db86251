"""`--platform any`, and the mistakes that need no download."""

import json

import pytest

from harness import members, opforge
from opforge.toolchain import platforms
from opforge.toolchain.platforms import windows
from wheel_factory import library

WINDOWS = ("--platform", "windows-x86_64")


@pytest.mark.long
def test_operators_run_in_python_and_need_no_compiler(copy_project):
    project = copy_project("portable")
    (project.root / "src/portable/prebuilt.so").write_bytes(library())
    project.configure(include=["portable/prebuilt.so"])
    output = project.opforge("wheel", "--platform", "any", CXX="/missing").output
    assert "a call of fail will raise" in output
    assert "portable/prebuilt.so is for Linux" in output
    wheel = project.root / "wheels/cpu/portable-1.0-py3-none-any.whl"
    held = members(wheel)
    assert not [name for name in held if name.endswith(".so")]
    assert json.loads(held["portable/_opforge.json"])["platform"] == "any"
    output = opforge("smoke", wheel, "--python", project.python).output
    assert "ran in Python" in output
    assert "the smoke script passed (no compiled code)" in output


def test_a_module_that_the_wheel_will_lack(demo):
    demo.configure("libraries", "demo._C", python_module="abi3")
    assert "an import of demo._C will fail" in demo.opforge("wheel", "--platform", "any").output


def test_names_that_windows_cannot_hold():
    impossible = ["a/T.txt", "a/aux.txt", "a/b./c", "a/com1/b", "a/run:1.json", "a/t.txt"]
    possible = ["a/__init__.py", "a/auxiliary.py", "a/b.aux", "a/.keep", "a/com10"]
    assert windows.impossible_names([*possible, *impossible]) == impossible


def test_an_unknown_platform(demo):
    output = demo.opforge("wheel", "--platform", "linux-arm64", expect=2).output
    assert "did you mean 'linux-aarch64'?" in output


@pytest.mark.parametrize("name", ["windows-x86_64", "any"])
def test_an_aten_project_is_refused(demo, name):
    demo.configure(abi="aten")
    assert "needs the stable ABI" in demo.opforge("wheel", "--platform", name, expect=2).output


def test_a_setup_py_is_refused(copy_project):
    output = copy_project("legacy").opforge("wheel", *WINDOWS, expect=2).output
    assert "opforge migrate" in output


@pytest.mark.parametrize("flag", ["USE_CUDA", "USE_ASAN"])
def test_a_flag_that_the_platform_cannot_have(demo, flag):
    output = demo.opforge("wheel", *WINDOWS, "-C", f"{flag}=1", expect=2).output
    assert f"fix: add -C {flag}=0" in output


def test_a_missing_cross_compiler(demo, tmp_path):
    other = next(p.name for p in platforms.ALL if p.name != platforms.host().name)
    for name, fix in ((other, "install micromamba"), ("windows-x86_64", "g++-mingw-w64")):
        output = demo.opforge(
            "wheel", "--platform", name, expect=2, PATH=tmp_path, CXX="", XDG_CACHE_HOME=tmp_path
        ).output
        assert fix in output


def test_the_hosts_own_name_is_an_ordinary_build(demo):
    assert demo.wheel("--platform", platforms.host().name).read_bytes() == demo.wheel().read_bytes()
