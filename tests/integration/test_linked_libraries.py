"""Libraries that link each other, or take headers and libraries from the target's packages."""

import shutil
import sys
import zipfile

import pytest

from harness import Project, members, opforge, run
from opforge import binary

EXPORT = 'extern "C" __attribute__((visibility("default")))'
CALL = "import ctypes, sys; print(*(ctypes.CDLL(path).answer() for path in sys.argv[1:]))"


def answers(*libraries):
    return run(sys.executable, "-S", "-c", CALL, *libraries, cwd="/").stdout.split()


def installed(wheel, site):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return site


@pytest.fixture
def linked(demo):
    """Two libraries that are both named _core, at other depths than the one that links them."""
    demo.write("one/core.cpp", "int one() { return 1; }")
    demo.write("ten/core.cpp", "int one(); int ten() { return 10 * one(); }")
    demo.write(
        "csrc/answer.cpp", f"int one(), ten(); {EXPORT} int answer() {{ return one() + ten(); }}"
    )
    demo.configure("libraries", "demo.a.b._core", sources=["one/*.cpp"])
    demo.configure("libraries", "demo.c._core", sources=["ten/*.cpp"], libraries=["demo.a.b._core"])
    demo.configure("libraries", "demo._C", libraries=["demo.c._core"])
    return demo


@pytest.mark.long
def test_linked_libraries_load_in_place_in_a_test_and_from_a_wheel(linked, tmp_path):
    linked.write("check.cpp", 'extern "C" int answer(); int main() { return answer() != 11; }')
    linked.configure("tests", "check", sources=["check.cpp"], libraries=["demo._C"])
    linked.rebuild()
    assert linked.call() == 11
    assert "Up to date" in linked.rebuild().output
    run(f"{linked.info()['build_dir']}/tests/check", cwd="/")
    linked.edit("one/core.cpp", "return 1", "return 2")
    linked.rebuild()
    assert linked.call() == 22
    wheel = linked.wheel()
    opforge("audit", wheel)
    shutil.rmtree(linked.root)
    assert answers(installed(wheel, tmp_path / "site") / "demo/_C.so") == ["22"]


@pytest.mark.long
def test_two_packages_keep_their_own_library_of_one_name(demo, tmp_path):
    demo.write("csrc/answer.cpp", f"int core(); {EXPORT} int answer() {{ return core(); }}")
    demo.configure("libraries", "demo._core", sources=["core.cpp"])
    demo.configure("libraries", "demo._C", libraries=["demo._core"])
    libraries = []
    for value in (1, 2):
        demo.write("core.cpp", f"int core() {{ return {value}; }}")
        libraries.append(installed(demo.wheel(), tmp_path / f"site{value}") / "demo/_C.so")
    assert answers(*libraries) == ["1", "2"]


@pytest.mark.long
def test_own_cmake_links_across_packages_in_different_folders(demo, tmp_path):
    demo.write("lib/base/__init__.py", "")
    demo.write("core.cpp", f"{EXPORT} int core() {{ return 5; }}")
    demo.write("helper.cpp", 'extern "C" int core(); int helper() { return core(); }')
    body = "return core() + helper();"
    source = f"int helper(); {EXPORT} int core(); {EXPORT} int answer() {{ {body} }}"
    demo.write("csrc/answer.cpp", source)
    demo.write(
        "CMakeLists.txt",
        "add_library(helper SHARED helper.cpp)\n"
        "target_link_libraries(helper PRIVATE base._core)\n"
        "target_link_libraries(demo._C PRIVATE base._core helper)\n"
        "add_executable(tool tool.cpp)\n"
        "target_link_libraries(tool PRIVATE demo._C)\n"
        "add_custom_target(check ALL COMMAND tool)\n",
    )
    demo.write("tool.cpp", 'extern "C" int answer(); int main() { return answer() != 10; }')
    demo.configure(cmake="CMakeLists.txt", packages=["src/demo", "lib/base"])
    demo.configure("libraries", "base._core", sources=["core.cpp"])
    demo.rebuild()
    assert demo.call() == 10
    assert binary.read(demo.root / "lib/base/_core.so").soname is None
    wheel = demo.wheel()
    shutil.rmtree(demo.root)
    assert answers(installed(wheel, tmp_path / "site") / "demo/_C.so") == ["10"]


@pytest.fixture
def user(demo, own_target):
    """A project whose target has the package `acme.math`, with a header, a source and a library."""
    project = Project(demo.root, own_target)
    site = next(own_target.parents[1].glob("lib/python*/site-packages"))
    project.package = package = Project(site / "acme/math", None)
    package.write("include/acme.h", "constexpr int kAcme = 1; int shared(), compiled();")
    package.write("src/compiled.cpp", "int compiled() { return 10; }")
    package.write("shared.cpp", "int shared() { return 100; }")
    package.write("lib/.keep", "")
    run(
        "c++",
        "-shared",
        "-fPIC",
        "shared.cpp",
        "-Wl,-soname,libsums.so",
        "-olib/libsums.so",
        cwd=package.root,
    )
    package.write("../../acme_math-1.dist-info/METADATA", "Name: acme-math\nVersion: 1\n")
    package.write("../../acme_math-1.dist-info/RECORD", "acme/math/lib/libsums.so,,\n")
    body = "return kAcme + compiled() + shared();"
    project.write("csrc/answer.cpp", f"#include <acme.h>\n{EXPORT} int answer() {{ {body} }}")
    project.configure(
        *("libraries", "demo._C"),
        sources=["csrc/*.cpp", "{acme.math}/src/*.cpp"],
        include_dirs=["{acme.math}/first", "{acme}/math/include"],
        link_flags=["-L{acme.math}/lib", "-lsums"],
    )
    package.write("first/.keep", "")
    return project


@pytest.mark.long
def test_a_package_of_the_target_is_watched_like_any_source(user):
    user.rebuild()
    assert user.call() == 111
    assert "Up to date" in user.rebuild().output
    user.package.edit("include/acme.h", "= 1", "= 2")
    user.rebuild()
    assert user.call() == 112
    user.package.write("first/acme.h", "constexpr int kAcme = 3; int shared(), compiled();")
    user.rebuild()
    assert user.call() == 113


@pytest.mark.long
def test_a_wheel_requires_the_package_and_finds_it_anywhere_on_the_path(user, tmp_path):
    assert "require the package that has it" in user.opforge("wheel", expect=1).output
    user.edit("pyproject.toml", 'version = "1.0"', 'version = "1.0"\ndependencies = ["acme-math"]')
    wheel = user.wheel()
    opforge("audit", wheel)
    held = members(wheel)
    assert [name for name in held if name.endswith(".so")] == ["demo/_C.so"]
    assert str(user.package.root).encode() not in held["demo/_C.so"]
    script = "from demo._opforge import *; load(); print(build_info()['loaded'])"
    apart = installed(wheel, tmp_path / "apart")
    assert "demo._C" in run(user.python, "-c", script, cwd=apart).stdout
    assert answers(installed(wheel, user.package.root.parents[1]) / "demo/_C.so") == ["111"]


def test_the_folders_of_a_library_count_only_if_it_is_built(demo):
    folders = ["csrc/include", "absent"]
    demo.configure(
        "libraries", "demo._x", when="USE_FAST", sources=["csrc/*.cpp"], include_dirs=folders
    )
    assert list(demo.info()["libraries"]) == ["demo._C"]
    assert "absent, which is no folder" in demo.rebuild(USE_FAST="1", expect=2).output


def test_a_missing_package_counts_only_for_a_library_that_is_built(demo):
    demo.configure(
        "libraries", "demo._x", when="USE_FAST", sources=["csrc/*.cpp"], include_dirs=["{absent}"]
    )
    assert list(demo.info()["libraries"]) == ["demo._C"]
    output = demo.opforge("info", USE_FAST="1", expect=2).output
    assert "names {absent}, which is neither a generator nor a package" in output


@pytest.mark.long
def test_a_build_with_no_library_left_needs_no_compiler(demo, tmp_path):
    demo.configure("libraries", "demo._C", when="USE_FAST")
    assert "libraries-optional = true" in demo.opforge("wheel", expect=2).output
    demo.configure(libraries_optional=True, abi="aten")
    wheel = demo.wheel(CXX="/absent")
    assert wheel.name == "demo-1.0-py3-none-any.whl"
    held = members(wheel)
    assert b"Root-Is-Purelib: true" in held["demo-1.0.dist-info/WHEEL"]
    assert b"Requires-Dist: torch>=2.10\n" in held["demo-1.0.dist-info/METADATA"]
    opforge("audit", wheel)
    opforge("smoke", wheel, "--python", demo.python)
    assert "no C++ compiler" in demo.rebuild(CXX="/absent", USE_FAST="1", expect=2).output
    demo.rebuild(USE_FAST="1")
    demo.rebuild()
    assert not (demo.root / "src/demo/_C.so").exists()
    assert "Up to date" in demo.rebuild().output
