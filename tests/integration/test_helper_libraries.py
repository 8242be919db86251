"""A wheel ships the project's libraries that it needs, or is refused."""

import shutil
import sys
import tarfile

import pytest

from harness import Project, context, members, opforge, run
from opforge.package import sdist
from opforge.package.dist_info import Identity
from opforge.project.loading import load

pytestmark = pytest.mark.long

EXPORTED = 'extern "C" __attribute__((visibility("default")))'
DEEP = 'extern "C" int deep() { return 40; }'
HELPER = 'extern "C" int deep();\nextern "C" int helper() { return deep() + 2; }'
ALONE = 'extern "C" int helper() { return 42; }'


@pytest.fixture
def project(demo):
    code = f'extern "C" int helper();\n{EXPORTED} int answer() {{ return helper(); }}'
    demo.write("csrc/answer.cpp", code)
    return demo


def prebuild(file, code, *flags):
    file.parent.mkdir(parents=True, exist_ok=True)
    source = file.with_name("source.cpp")
    source.write_text(code)
    run("c++", "-shared", "-fPIC", source, "-o", file, *flags, cwd=file.parent)
    source.unlink()


def link(project, *flags):
    project.configure("libraries", "demo._C", link_flags=[*map(str, flags)])


def add_test_program(project):
    """It names no symbol of torch, though the library does."""
    uses_torch = 'extern "C" int aoti_torch_dtype_float32();\n'
    uses_torch += f"{EXPORTED} int dtype() {{ return aoti_torch_dtype_float32(); }}"
    project.write("csrc/uses_torch.cpp", uses_torch)
    project.write("check.cpp", 'extern "C" int answer();\nint main() { return answer() - 42; }')
    project.configure("tests", "check", sources=["check.cpp"], libraries=["demo._C"])
    project.configure(test_requires=[])


def answer_elsewhere(project, wheel):
    site = project.root.with_name("site")
    shutil.unpack_archive(wheel, site, "zip")
    shutil.rmtree(project.root)
    return Project(site, None).call(library="demo/_C.so")


def helpers_in(wheel):
    return {name for name in members(wheel) if "/lib" in name}


def refusal(project, **env):
    output = project.opforge("wheel", expect=1, **env).stderr
    assert not list(project.root.glob("wheels/**/*.whl"))
    return output


@pytest.fixture
def with_cmake(project):
    project.write("vendor/helper.cpp", HELPER)
    project.write("vendor/deep/deep.cpp", DEEP)
    project.write("vendor/deep/CMakeLists.txt", "add_library(deep SHARED deep.cpp)")
    project.write("CMakeLists.txt", """
        add_subdirectory(vendor/deep)
        add_library(unused SHARED vendor/deep/deep.cpp)
        add_library(helper SHARED vendor/helper.cpp)
        add_library(vendor::helper ALIAS helper)
        set_target_properties(helper PROPERTIES VERSION 1.2.3 SOVERSION 1)
        target_link_libraries(helper PRIVATE deep)
        target_link_libraries(demo._C PRIVATE $<BUILD_INTERFACE:vendor::helper>)
        install(TARGETS helper deep)
    """)  # fmt: skip
    project.configure(cmake="CMakeLists.txt")
    return project


def test_the_shared_targets_of_a_projects_cmake_ship(with_cmake):
    project = with_cmake
    project.rebuild()
    assert project.call() == 42
    assert "Up to date" in project.rebuild().output
    project.edit("vendor/deep/deep.cpp", "40", "50")
    project.rebuild()
    assert project.call() == 52
    wheel = project.wheel()
    assert helpers_in(wheel) == {f"demo/_opforge_libs/lib{n}" for n in ("helper.so.1", "deep.so")}
    opforge("audit", wheel)
    opforge("smoke", wheel, "--python", project.python)
    assert answer_elsewhere(project, wheel) == 52


def test_cmake_warns_only_of_what_the_project_asks_for(demo):
    demo.write("CMakeLists.txt", """
        cmake_minimum_required(VERSION 3.15)
        mark_as_advanced(QUIET_BY_DEFAULT)
        set(CMAKE_POLICY_WARNING_CMP0102 ON)
        mark_as_advanced(ASKED_FOR)
        message(AUTHOR_WARNING "our own")
    """)  # fmt: skip
    demo.configure(cmake="CMakeLists.txt")
    output = demo.rebuild().output
    assert "ASKED_FOR" in output
    assert "our own" in output
    assert output.count("CMake Warning") == 2


def test_a_helper_with_a_symbol_that_nothing_defines_is_refused(with_cmake):
    project = with_cmake
    project.edit("CMakeLists.txt", "target_link_libraries(helper PRIVATE deep)", "")
    project.write("vendor/helper.cpp", HELPER + """
        extern "C" int aoti_torch_dtype_float32(), Py_IsInitialized(), __asan_init();
        extern "C" __attribute__((weak)) int optional();
        int others() {
          return aoti_torch_dtype_float32() + Py_IsInitialized() + __asan_init() + optional();
        }
    """)  # fmt: skip
    assert "libhelper.so.1 uses deep, which" in refusal(project)
    project.write("csrc/deep.cpp", DEEP.replace('extern "C"', EXPORTED))
    project.wheel()


def test_a_prebuilt_library_with_a_symbol_that_nothing_defines_is_refused(project):
    prebuild(project.root / "vendor/libhelper.so", HELPER)
    link(project, "vendor/libhelper.so")
    assert "libhelper.so uses deep, which" in refusal(project)
    project.write("src/demo/first.py", "import ctypes\nctypes.CDLL('libx.so', ctypes.RTLD_GLOBAL)")
    assert "libhelper.so uses deep, which" in refusal(project)
    prebuild(project.root / "src/demo/libx.so", DEEP)
    project.configure(include=["demo/libx.so"])
    project.wheel()


def test_another_packages_helper_of_the_same_name_is_not_taken(project, tmp_path):
    (tmp_path / "versions").write_text("HELPER_1 { global: helper; };")
    options = ("-Wl,-soname,libhelper.so", f"-Wl,--version-script={tmp_path}/versions")
    prebuild(project.root / "vendor/libhelper.so", ALONE, *options)
    prebuild(tmp_path / "other/libhelper.so", ALONE.replace("42", "7"), *options)
    link(project, "vendor/libhelper.so")
    shutil.unpack_archive(project.wheel(), tmp_path / "site", "zip")
    script = "from ctypes import CDLL as L; print(L('other/libhelper.so').helper(), end=' ')\n"
    script += "print(L('site/demo/_C.so').answer())"
    assert run(sys.executable, "-c", script, cwd=tmp_path).stdout == "7 42\n"


def test_a_test_program_finds_torch_and_the_helpers(with_cmake):
    add_test_program(with_cmake)
    with_cmake.opforge("test")


def test_a_test_program_finds_a_prebuilt_library(project):
    prebuild(project.root / "vendor/libhelper.so", ALONE)
    link(project, "vendor/libhelper.so")
    add_test_program(project)
    project.opforge("test")


@pytest.mark.parametrize(
    ("folder", "flags", "shipped"),
    [
        ("vendor", ["-Lvendor", "-lhelper"], "demo/_opforge_libs"),
        ("vendor", ["vendor/libhelper.so"], "demo/_opforge_libs"),
        ("src/demo/lib", ["-L", "src/demo/lib", "-lhelper"], "demo/lib"),
    ],
)
def test_a_prebuilt_library_ships_with_its_own_needs(project, tmp_path, folder, flags, shipped):
    prebuild(project.root / folder / "libdeep.so.3", DEEP, "-Wl,-soname,libdeep.so.3")
    prebuild(project.root / folder / "libhelper.so", HELPER, "libdeep.so.3")
    link(project, *flags)
    project.rebuild()
    assert project.call() == 42
    with tarfile.open(sdist.build(load(project.root), tmp_path, Identity(), context())) as archive:
        assert f"demo-1.0/{folder}/libdeep.so.3" in archive.getnames()
    wheel = project.wheel()
    assert helpers_in(wheel) == {f"{shipped}/libhelper.so", f"{shipped}/libdeep.so.3"}
    assert answer_elsewhere(project, wheel) == 42


def test_a_prebuilt_library_loads_though_its_run_path_leads_elsewhere(project):
    prebuild(project.root / "vendor/deep/libdeep.so", DEEP)
    run_path = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../deep"
    prebuild(project.root / "vendor/lib/libhelper.so", HELPER, "-L../deep", "-ldeep", run_path)
    link(project, "-Lvendor/lib", "-lhelper")
    project.rebuild()
    assert project.call() == 42
    assert "Up to date" in project.rebuild().output
    assert answer_elsewhere(project, project.wheel()) == 42


def test_two_libraries_with_one_soname_must_be_equal(project):
    first, second = (project.root / f"{folder}/libhelper.so" for folder in ("v1", "v2"))
    prebuild(first, ALONE, "-Wl,-soname,libhelper.so")
    prebuild(second, ALONE.replace("42", "43"), "-Wl,-soname,libhelper.so")
    link(project, "-Lv1", "-lhelper")
    project.configure(
        "libraries", "demo._D", sources=["csrc/answer.cpp"], link_flags=["-Lv2", "-lhelper"]
    )
    output = project.opforge("rebuild", expect=1).stderr
    assert "v1/libhelper.so" in output
    assert "v2/libhelper.so" in output
    shutil.copy(first, second)
    project.rebuild()


def test_what_points_into_the_project_or_is_excluded_is_refused(project):
    vendor = project.root / "vendor"
    prebuild(vendor / "libhelper.so", ALONE)
    link(project, "-Lvendor", "-lhelper", f"-Wl,-rpath,{vendor}")
    project.configure(exclude=["*/libhelper.so"])
    output = refusal(project, LD_LIBRARY_PATH=vendor)
    assert f"looks for libraries in '{vendor}'" in output
    assert "needs libhelper.so" in output


def test_an_included_library_is_checked_too(demo):
    prebuild(demo.root / "src/demo/other/libdeep.so", DEEP, "-Wl,-z,execstack")
    prebuild(demo.root / "src/demo/lib/libhelper.so", HELPER, "-L../other", "-ldeep")
    demo.configure(include=["demo/*/lib*.so"])
    output = refusal(demo)
    assert "--add-rpath '$ORIGIN/../other'" in output
    assert "libdeep.so asks for an executable stack" in output


def test_a_library_from_outside_needs_a_provider(project, own_target):
    site = next(own_target.parent.parent.glob("lib/*/site-packages"))
    prebuild(site / "acme/libhelper.so", ALONE)
    project.python = own_target
    link(project, f"-L{site}/acme", "-lhelper")
    assert "needs libhelper.so" in refusal(project)
    assert (
        "another machine may lack" in project.opforge("wheel", LD_LIBRARY_PATH=site / "acme").stderr
    )
    (site / "acme-1.dist-info").mkdir()
    (site / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (site / "acme-1.dist-info/RECORD").write_text("acme/libhelper.so,,\n")
    project.edit("pyproject.toml", "[project]", '[project]\ndependencies = ["acme"]')
    link(project, f"-L{site}/acme", "-lhelper", "-Wl,-rpath,$ORIGIN/../acme")
    wheel = project.wheel()
    assert helpers_in(wheel) == set()
    opforge("smoke", wheel, "--python", own_target, PIP_NO_INDEX="1")


def test_a_stub_for_a_library_of_the_system_does_not_ship(project):
    prebuild(project.root / "stubs/libhelper.so", ALONE, "-Wl,-soname,libhelper.so.1")
    link(project, "-Lstubs", "-lhelper")
    assert helpers_in(project.wheel()) == set()


def test_the_run_path_of_an_environment_in_the_project_is_no_fault(demo):
    demo.write("env/conda-meta/history", "")
    demo.wheel(LDFLAGS=f"-Wl,-rpath,{demo.root}/env/lib")


def test_an_object_without_a_note_causes_no_executable_stack(demo):
    demo.write("table.s", ".data\n.long 1\n")
    run("as", "table.s", "-o", "table.o", cwd=demo.root)
    link(demo, "table.o")
    opforge("audit", demo.wheel())


def test_colons_in_link_flags_reach_the_linker(demo):
    link(demo, "-La::b", "-Wl,-rpath,$ORIGIN/a:::b")
    demo.rebuild()
    assert b"$ORIGIN/a:::b" in (demo.root / "src/demo/_C.so").read_bytes()
