"""Each check of `opforge audit`, on a wheel that has the fault and on a near one that has not."""

import os
import platform
import shutil
import subprocess

import pytest

from opforge.verify.audit.checks import audit
from wheel_factory import (
    ATEN_SYMBOL,
    MACHINE,
    MANYLINUX,
    OLD_SHIM,
    SHIM_OF_2_11,
    build_record,
    library,
    make_wheel,
    tamper,
)

LINUX = f"py3-none-linux_{MACHINE}"


def faults(wheel, max_size_mb=100):
    failed = audit(wheel, max_size_mb, os.environ).failed
    return {result.check: " ".join(result.faults) for result in failed}


def assert_only(wheel, check, text):
    found = faults(wheel)
    assert list(found) == [check], found
    assert text in found[check]


@pytest.fixture
def wheel(tmp_path):
    def make(binary=None, others=(), *, file="demo/_C.so", tag=LINUX, **options):
        members = {file: binary or library(OLD_SHIM), **dict(others)}
        return make_wheel(tmp_path, members, tag=tag, **options)

    return make


def test_a_sound_wheel_passes(wheel):
    needs = ("libtorch_cpu.so", "libgomp.so.1", "libhelper.so")
    binary = library(OLD_SHIM, needs=needs, flags=("-Wl,-rpath,$ORIGIN:${ORIGIN}/../torch/lib",))
    others = {"demo/libhelper.so": library(), "demo/_opforge.json": build_record()}
    assert faults(wheel(binary, others, tag=MANYLINUX)) == {}


@pytest.mark.parametrize(
    ("member", "soname", "owner"),
    [
        ("demo.libs/libtorch_cpu-0a1b2c3d.so", "libtorch_cpu-0a1b2c3d.so", "torch"),
        ("demo.libs/libgomp-a34b3233.so.1.0.0", "libgomp-a34b3233.so.1.0.0", "OpenMP"),
        ("demo/renamed.bin", "libcuda.so.1", "driver"),
    ],
)
def test_bundled_library(wheel, member, soname, owner):
    copy = library(flags=(f"-Wl,-soname,{soname}",))
    assert_only(wheel(others={member: copy}), "bundled", owner)


def test_a_library_merely_named_like_torch_is_not_bundled(wheel):
    assert faults(wheel(file="demo/libtorchaudio.so")) == {}


@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"])
@pytest.mark.parametrize("entry", ["/opt/gcc/lib", "lib"])
def test_rpath_outside_the_installation(wheel, tags, entry):
    binary = library(flags=(f"-Wl,{tags},-rpath,$ORIGIN:{entry}",))
    assert_only(wheel(binary), "rpath", repr(entry))


def test_glibc_newer_than_the_tag(wheel):
    binary = library("getrandom")  # glibc 2.25
    assert_only(wheel(binary, tag=f"py3-none-manylinux2014_{MACHINE}"), "platform-tag", "earn only")
    assert faults(wheel(binary, tag=MANYLINUX)) == {}


def test_system_library_that_manylinux_does_not_promise(wheel):
    assert_only(wheel(library(needs=("libssl.so.3",)), tag=MANYLINUX), "platform-tag", "libssl")


@pytest.mark.parametrize("tag", ["py3-none-any", "py3-none-manylinux_2_28_s390x"])
def test_tag_for_another_processor(wheel, tag):
    assert_only(wheel(tag=tag), "platform-tag", platform.machine())


def test_wheel_retagged_by_renaming(wheel):
    path = wheel()
    assert_only(path.rename(path.with_name(f"demo-1.0-{MANYLINUX}.whl")), "platform-tag", "WHEEL")


@pytest.mark.parametrize(
    ("tag", "file", "imports", "needs", "text"),
    [
        ("py3-none", "_C.so", ["PyLong_FromLong"], (), "C API"),
        ("cp312-cp312", "_C.cpython-311-x86_64-linux-gnu.so", [], (), "cp311"),
        ("cp311-abi3", "_C.abi3.so", ["PyFrame_GetBack"], (), "PyFrame_GetBack"),
        ("cp39-abi3", "_C.abi3.so", ["PyType_GetName"], (), "Python 3.11"),
        ("cp311-abi3", "_C.abi3.so", [], ("libtorch_python.so",), "libtorch_python"),
    ],
)
def test_python_tag_not_earned(wheel, tag, file, imports, needs, text):
    path = wheel(library(*imports, needs=needs), file=f"demo/{file}", tag=f"{tag}-linux_{MACHINE}")
    assert_only(path, "python-tag", text)


@pytest.mark.parametrize("tag", ["cp311-abi3", "cp311-cp311"])
def test_python_tag_earned(wheel, tag):
    assert faults(wheel(library("PyType_GetName"), tag=f"{tag}-linux_{MACHINE}")) == {}


def test_unstable_symbol_in_a_stable_wheel(wheel):
    path = wheel(library(ATEN_SYMBOL), {"demo/_opforge.json": build_record()})
    assert_only(path, "stable-abi", "at::_ops::mul::call")


@pytest.mark.parametrize(
    ("requires", "min_torch", "passes"),
    [
        ("torch>=2.10", None, False),
        ("torch", None, False),
        ("numpy", None, False),
        ("torch>=2.11", "2.10", False),
        ("torch>=2.10", "2.11", False),
        ("torch>=2.11", None, True),
        ("torch~=2.11.1", "2.11", True),
    ],
)
def test_symbol_newer_than_the_oldest_torch(wheel, requires, min_torch, passes):
    record = {"demo/_opforge.json": build_record(min_torch=min_torch)} if min_torch else {}
    path = wheel(library(SHIM_OF_2_11), record, requires=[requires])
    if passes:
        assert faults(path) == {}
    else:
        assert_only(path, "stable-abi", f"{SHIM_OF_2_11} of torch 2.11")


def test_symbol_that_no_known_torch_has(wheel):
    binary = library("torch_of_the_future")
    assert_only(wheel(binary), "stable-abi", "torch_of_the_future")
    own = library(flags=("-Wl,--defsym,torch_of_the_future=entry",))
    assert faults(wheel(binary, {"demo/libown.so": own})) == {}


@pytest.mark.parametrize(
    "requires", ["numpy", "torch", "torch>=2.13", "torch==2.*", "torch==2.13.*; extra == 'gpu'"]
)
def test_aten_symbols_without_a_pin(wheel, requires):
    assert_only(wheel(library(ATEN_SYMBOL), requires=[requires]), "torch-pin", "at::_ops::mul")


@pytest.mark.parametrize(
    "requires", ["torch==2.13.*", "torch~=2.13.0", "torch>=2.13,<2.14", "Torch==2.13.1+cpu"]
)
def test_aten_symbols_with_a_pin(wheel, requires):
    assert faults(wheel(library(ATEN_SYMBOL), requires=[requires])) == {}


@pytest.mark.parametrize("missing", ["demo/include/demo.h", "demo/proto/a.proto", "demo/_cuda.so"])
def test_declared_file_missing(wheel, missing):
    record = build_record(files=["demo/_C.so", missing])
    assert_only(wheel(others={"demo/_opforge.json": record}), "declared", missing)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc on PATH")
def test_declared_cuda_architecture_missing(wheel, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(float* x) { *x = 1; }\n")
    codes = ["arch=compute_80,code=[sm_80,compute_80]", "arch=compute_90a,code=sm_90a"]
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC", "k.cu", "-o", "k.so"]
    subprocess.run(command + [f"-gencode={code}" for code in codes], cwd=tmp_path, check=True)

    def declaring(*archs):
        record = {"demo/_opforge.json": build_record(cuda_archs=archs)}
        return wheel((tmp_path / "k.so").read_bytes(), record)

    assert faults(declaring("8.0+PTX", "9.0a")) == {}
    for absent in ("8.6", "9.0", "9.0a+PTX"):
        assert_only(declaring("8.0", absent), "declared", f"architecture {absent} ")


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"demo/a.py": "y = 1"}, "does not match"),
        ({"demo/b.py": ""}, "is not in RECORD"),
        ({"demo/a.py": None}, "not in the wheel"),
    ],
)
def test_wrong_record(wheel, change, text):
    assert_only(tamper(wheel(others={"demo/a.py": "x = 1"}), change), "record", text)


def test_size_limit(wheel):
    path = wheel(others={"demo/noise": os.urandom(1_100_000)})
    assert list(faults(path, max_size_mb=1)) == ["size"]
    assert faults(path, max_size_mb=2) == {}


def test_only_what_was_checked_is_ok(wheel, tmp_path):
    def skipped(path):
        found = audit(path, 100, os.environ)
        assert not found.failed
        assert found.skipped.keys().isdisjoint(result.check for result in found.results)
        return {*found.skipped}

    assert skipped(wheel(others={"demo/_opforge.json": build_record()})) == {"torch-pin"}
    aten = wheel(library(ATEN_SYMBOL), requires=["torch==2.13.*"])
    assert skipped(aten) == {"stable-abi", "declared"}
    assert "libraries" in skipped(wheel(library(needs=("libarrow.so",)), requires=["pyarrow"]))
    assert "stable-abi" in skipped(wheel(library("torch_of_the_future"), requires=["torch>=3"]))
    assert skipped(make_wheel(tmp_path, {}, tag="py3-none-any")) > {"stable-abi", "rpath", "stack"}
