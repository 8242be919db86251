"""Wheels for other platforms, built with their cross compilers and run under their emulators."""

import json
import re
import shutil

import pytest

from harness import Project, members, need, opforge, run

pytestmark = pytest.mark.slow

SMOKE = """
import torch, small, unittest
assert small.twice(x=torch.tensor([1.0, 4.0])[1:]).tolist() == [8.0]
with unittest.TestCase().assertRaisesRegex(ValueError, "expected a vector"):
    small.twice(torch.ones(2, 3))
"""


def test_errors_libraries_and_modules_work_there(copy_project, platform):
    project = copy_project("portable")
    wheel = project.wheel("--platform", platform.name)
    assert wheel.name == f"portable-1.0-cp311-abi3-{platform.portable_tag}.whl"
    opforge("audit", wheel)
    output = opforge("smoke", wheel).output
    assert f"errors reach Python on {platform.name}" in output
    assert re.search(r"cpu +ran \(\w+, emulated\)", output)


@pytest.mark.parametrize("more", ["", 'struct Box {}; py::class_<Box>(m, "Box");'])
def test_a_migrated_project_in_atens_spelling_works_there(copy_project, platform, more):
    project = copy_project("aten_small")
    project.edit("module.cpp", 'm.def("twice"', f'{more} m.def("twice"')
    project.opforge("migrate", "--python", project.python)
    project.write("smoke.py", SMOKE)
    project.configure(smoke="smoke.py")
    wheel = project.wheel("--platform", platform.name, USE_STABLE_ABI=1)
    assert wheel.name.endswith(f"-{platform.portable_tag}.whl")
    assert ("abi3" in wheel.name) == (not more)
    opforge("audit", wheel)
    assert "the smoke script passed" in opforge("smoke", wheel).output


def test_builds_are_incremental_and_reproducible(copy_project, platform):
    first, second = copy_project("demo"), copy_project("demo", "elsewhere")
    options = ("--platform", platform.name, "-C", "USE_CCACHE=0")
    content = first.wheel(*options).read_bytes()
    assert second.wheel(*options).read_bytes() == content
    first.wheel()
    for_editors = (first.root / "build/compile_commands.json").read_text()
    assert "nothing compiled" in first.opforge("wheel", *options).output
    first.edit("csrc/include/answer.h", "42", "43")
    assert "1 compiled, 1 linked" in first.opforge("wheel", *options).output
    assert (first.root / "build/compile_commands.json").read_text() == for_editors


def test_what_one_platform_lacks_is_kept_from_it(demo):
    need("x86_64-w64-mingw32-g++-posix")
    command, maps = ("wheel", "--platform", "windows-x86_64"), ["posix/maps.cpp"]
    demo.write(maps[0], "#include <sys/mman.h>\n")
    demo.configure("libraries", "demo._C", sources=["csrc/**/*.cpp", *maps])
    assert 'under add-when."!windows-x86_64"' in demo.opforge(*command, expect=1).output
    elsewhere = {"!windows-x86_64": {"sources": maps, "link-flags": ["-ldl"]}}
    demo.configure("libraries", "demo._C", sources=["csrc/**/*.cpp"], add_when=elsewhere)
    demo.opforge(*command)
    assert "posix/maps.cpp" in demo.opforge("wheel").output
    demo.write("src/demo/aux.py", "")
    assert "cannot hold these files: demo/aux.py" in demo.opforge(*command, expect=1).output


def test_a_prebuilt_dll_ships(demo):
    need(compiler := "x86_64-w64-mingw32-g++-posix")
    demo.write("vendor/pre.cc", "int pre() { return 1; }\n")
    run(compiler, "-shared", "-static", "pre.cc", "-o", "pre.dll", cwd=demo.root / "vendor")
    demo.write("csrc/user.cpp", "int pre();\nint used = pre();\n")
    demo.configure("libraries", "demo._C", link_flags=["-Lvendor", "-lpre"])
    assert "demo/_opforge_libs/pre.dll" in members(demo.wheel("--platform", "windows-x86_64"))


def test_a_missing_emulator(demo, platform, tmp_path):
    output = opforge(
        "smoke", demo.wheel("--platform", platform.name), expect=2, PATH=tmp_path
    ).output
    assert f"apt install {platform.emulator_package}" in output


def test_no_vector_store_on_windows_needs_an_aligned_stack(copy_project):
    need("micromamba", "x86_64-w64-mingw32-objdump")
    project = copy_project("portable")
    project.wheel("--platform", "windows-x86_64", DEBUG=1)
    (library,) = project.root.glob("build/opforge/*/package/portable/_C.dll")
    code = run("x86_64-w64-mingw32-objdump", "-d", library).stdout
    assert re.search(r"vmovup[sd] +%[yz]mm\d+,.*\(", code)
    assert not re.search(r"vmov(ap[sd]|dqa\d*) .*%[yz]mm", code)


def test_a_compiler_of_ones_own_gives_no_manylinux_tag(demo):
    need("aarch64-linux-gnu-g++")
    wheel = demo.wheel("--platform", "linux-aarch64", CXX=shutil.which("aarch64-linux-gnu-g++"))
    assert wheel.name.endswith("-linux_aarch64.whl")


def test_cuda_for_aarch64(tmp_path, target):
    need("micromamba", "nvcc")
    opforge("init", tmp_path / "armed", "--cuda")
    options = ("--platform", "linux-aarch64", "-C", "USE_CUDA=1", "-C", "TORCH_CUDA_ARCH_LIST=9.0")
    wheel = Project(tmp_path / "armed", target).wheel(*options)
    record = json.loads(members(wheel)["armed/_opforge.json"])
    assert (record["platform"], record["cuda_archs"]) == ("linux-aarch64", ["9.0"])
    opforge("audit", wheel)  # it looks for that code, and at each library's processor
