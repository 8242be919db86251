"""Whether a wheel's libraries would load on another machine, as `audit` and `smoke` judge it."""

import json
import os

import pytest

from faulty import write_torch
from harness import opforge
from opforge.base.errors import BuildError
from opforge.verify import smoke
from opforge.verify.audit.checks import audit
from wheel_factory import MACHINE, build_record, library, make_wheel, tamper

HELPER = "libhelper.so.1"
PRELOAD = "import ctypes\nctypes.CDLL(folder / {!r})"


def needing(*needs, rpath=None, runpath=None):
    flags = [f"-Wl,--disable-new-dtags,-rpath,{rpath}"] if rpath else []
    flags += [f"-Wl,--enable-new-dtags,-rpath,{runpath}"] if runpath else []
    return library(needs=needs, flags=tuple(flags))


def named(soname, *needs):
    return library(needs=needs, flags=(f"-Wl,-soname,{soname}",))


@pytest.fixture
def faults(tmp_path):
    def of(members, *requires):
        tag, requires = f"py3-none-linux_{MACHINE}", ("torch", *requires)
        failed = audit(make_wheel(tmp_path, members, tag=tag, requires=requires), 100, os.environ)
        return "\n".join(f"{r.check}: {' '.join(r.faults)} {r.fix}" for r in failed.failed)

    return of


def test_a_library_that_was_left_out(faults):
    members = {"demo/_C.so": needing(HELPER, runpath="$ORIGIN/../demo.libs:$ORIGIN/../torch/lib")}
    assert faults(members, "numpy", "demo-data").startswith(f"libraries: demo/_C.so needs {HELPER}")


@pytest.mark.parametrize(
    "name",
    [
        *("libc10.so", "libshm.so", "libgomp-a34b3233.so.1", "libcuda.so.1", "libcublas.so.12"),
        *("libcupti.so.13", "libpython3.11.so.1.0", "libasan.so.8", "libGL.so.1"),
    ],
)
def test_what_torch_python_or_the_system_provides(faults, name):
    assert faults({"demo/_C.so": needing(name)}) == ""


def test_a_library_in_the_wheel_must_be_on_the_run_path(faults):
    helper = {f"demo/lib/{HELPER}": named(HELPER)}
    assert "-rpath,$ORIGIN/lib" in faults({"demo/_C.so": needing(HELPER), **helper})
    assert faults({"demo/_C.so": needing(HELPER, runpath="${ORIGIN}/lib"), **helper}) == ""


def test_a_library_is_found_by_its_file_name(faults):
    members = {"demo/_C.so": needing(HELPER, rpath="$ORIGIN"), f"demo/{HELPER}.2": named(HELPER)}
    assert f"ship demo/{HELPER}.2 as {HELPER}" in faults(members)


def test_only_an_rpath_or_an_earlier_load_serves_the_needs_of_a_helper(faults):
    helpers = {f"demo/{HELPER}": named(HELPER, "libdeep.so"), "demo/libdeep.so": library()}
    assert "libdeep.so" in faults({"demo/_C.so": needing(HELPER, runpath="$ORIGIN"), **helpers})
    assert faults({"demo/_C.so": needing(HELPER, rpath="$ORIGIN"), **helpers}) == ""
    assert faults({"demo/_C.so": needing(HELPER, "libdeep.so", runpath="$ORIGIN"), **helpers}) == ""


@pytest.mark.parametrize(
    ("name", "passes"),
    [
        (HELPER, True),
        ("libhelper", True),
        ("*.so*", True),
        ("libhelp{end}", True),
        ("_C*.so", False),
    ],
)
def test_a_library_that_the_package_loads_first(faults, name, passes):
    members = {"demo/_C.so": needing(HELPER), f"demo/lib/{HELPER}": named(HELPER)}
    assert (faults(members | {"demo/__init__.py": PRELOAD.format(name)}) == "") == passes


def test_a_library_of_a_requirement(faults):
    by_path = {"demo/_C.so": needing(HELPER, runpath="$ORIGIN/../acme/lib")}
    preloaded = {"demo/_C.so": needing(HELPER), "demo/__init__.py": PRELOAD.format(HELPER)}
    for members in (by_path, preloaded):
        assert faults(members, "acme-runtime") == ""
        assert HELPER in faults(members)


def test_the_data_folder_of_a_wheel_counts_as_installed(faults):
    members = {"demo-1.0.data/platlib/demo/_C.so": needing(HELPER, runpath="$ORIGIN/../../..")}
    assert faults(members | {f"demo-1.0.data/data/lib/{HELPER}": named(HELPER)}) == ""


@pytest.mark.parametrize("folder", ["{tmp}", "."])
def test_a_library_that_is_needed_by_its_path(faults, tmp_path, folder):
    binary = needing(f"{folder.format(tmp=tmp_path)}/{HELPER}", rpath="$ORIGIN")
    assert "by that path" in faults({"demo/_C.so": binary, f"demo/{HELPER}": library()})


def test_an_executable_stack(faults):
    assert faults({"demo/_C.so": library(flags=("-Wl,-z,execstack",))}).startswith("stack: ")


@pytest.fixture
def wheel(tmp_path):
    members = {"demo/_C.so": library(), "demo/_opforge.json": build_record()}
    return make_wheel(tmp_path, members, tag=f"py3-none-linux_{MACHINE}")


@pytest.mark.parametrize(
    "change",
    [
        {"demo-1.0.dist-info/WHEEL": None},
        {"demo-1.0.dist-info/RECORD": "one column\n"},
        {"demo/_C.so": b"\x7fELF\x02\x01"},
        {"demo/_C.so/inside": ""},
        {"demo/_opforge.json": "[" * 100_000},
        {"../outside": ""},
    ],
)
def test_smoke_refuses_a_damaged_wheel_before_it_installs(wheel, change):
    with pytest.raises(BuildError, match=r"not a sound wheel|cannot unpack"):
        smoke.read(tamper(wheel, change))


@pytest.mark.long
def test_smoke_takes_no_library_from_a_variable(wheel, target, tmp_path):
    (tmp_path / HELPER).write_bytes(named(HELPER))
    tamper(wheel, {"demo/_C.so": needing(HELPER)})
    refused = opforge("smoke", wheel, "--python", target, expect=1, LD_LIBRARY_PATH=tmp_path)
    assert f"needs {HELPER}" in refused.stderr


@pytest.mark.long
def test_smoke_takes_nothing_from_the_sources_or_a_variable(demo, tmp_path):
    demo.write("tools/extra.py", "")
    (tmp_path / HELPER).write_bytes(named(HELPER))
    wheel = demo.wheel()
    for code, complaint in (
        (f"import sys; sys.path.append('{demo.root}/tools'); import extra", "tools/extra.py"),
        (f"import ctypes; ctypes.CDLL('{HELPER}')", HELPER),
    ):
        tamper(wheel, {"demo/__init__.py": code})
        arguments = ("smoke", wheel, "--python", demo.python)
        assert complaint in opforge(*arguments, expect=1, LD_LIBRARY_PATH=tmp_path).stderr


SIMULATED_GPU = """
import types
version.cuda, used = "13.0", []
cuda = types.SimpleNamespace(
    is_available=lambda: True, is_initialized=lambda: True, device_count=lambda: 1,
    get_device_capability=lambda device: (8, 0), max_memory_allocated=lambda device: len(used),
)
"""


@pytest.mark.long
def test_smoke_requires_that_the_script_uses_the_gpu(demo, own_target):
    demo.write("smoke.py", "")
    demo.configure(smoke="smoke.py")
    record = smoke.read(wheel := demo.wheel()).record.as_json()
    record |= {"cuda": "13.0", "cuda_archs": ["8.0"]}
    record["libraries"][0]["cuda"] = True
    tamper(wheel, {"demo/_opforge.json": json.dumps(record)})
    write_torch(site := next(own_target.parents[1].glob("lib/python*/site-packages")))
    with open(site / "torch/__init__.py", "a") as file:
        file.write(SIMULATED_GPU)
    arguments = ("smoke", wheel, "--python", own_target, "--require-gpu")
    assert "no smoke script used a GPU" in opforge(*arguments, expect=1).stderr
    tamper(wheel, {"demo/_opforge_smoke.py": "import torch; torch.used.append(1); exit()"})
    assert "the smoke script used the GPU" in opforge(*arguments).output
