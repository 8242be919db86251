"""Protos, headers, instruction sets and C++ tests, by every route into a package."""

import json
import os
import platform
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness import CMAKE, REPOSITORY, members, opforge, run

SHIPPED = {
    *("__init__.py", "table.txt", "_C.so", "_opforge.py", "_opforge.json", "_opforge_smoke.py"),
    *(f"_opforge_{name}.py" for name in ("binaries", "causes", "gpus", "installation")),
    *("include/full/bits.h", "share/cmake/full/fullConfig.cmake"),
    *(f"proto/{n}{s}" for n in ("point", "shapes/line") for s in (".proto", "_pb2.py", "_pb2.pyi")),
}
IN_PLACE = {*SHIPPED, "_opforge_fresh.py", "_opforge_fresh.json", "_opforge_placed.json"}
USE_PROTOS = "from full.proto.shapes.line_pb2 import Line; print(Line(start={'x': 7}).start.x)"


def package_files(project):
    folder = project.root / "src/full"
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)) for path in found}


def wheel_files(wheel):
    return {name.removeprefix("full/") for name in members(wheel) if name.startswith("full/")}


def with_tool(python):
    """PYTHONPATH for a front end that builds without isolation: this opforge and a torch."""
    script = "import sys; print(*(p for p in sys.path if p.endswith('-packages')), sep='\\n')"
    own = [path for path in sys.path if path.endswith("-packages")]
    folders = [str(REPOSITORY / "build_tools"), *own, *run(python, "-c", script).stdout.split("\n")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


@pytest.fixture(scope="module")
def full(copy_project):
    project = copy_project("full")
    project.rebuild()
    return project


@pytest.fixture(scope="module")
def wheel(full):
    return full.wheel()


def test_rebuild_places_everything(full):
    assert package_files(full) == IN_PLACE
    assert run(sys.executable, "-c", USE_PROTOS, cwd=full.root / "src").stdout == "7\n"


def test_the_wheel_holds_the_same(wheel):
    assert wheel.name == f"full_demo-1.0-py3-none-linux_{platform.machine()}.whl"
    assert wheel_files(wheel) == SHIPPED


def test_requirements_follow_from_the_build(wheel):
    content = members(wheel)
    metadata = content["full_demo-1.0.dist-info/METADATA"].decode()
    protoc = re.search(r"Python Version: (\S+)", content["full/proto/point_pb2.py"].decode())[1]
    assert re.findall("Requires-Dist: (.*)", metadata) == [
        "torch>=2.10",
        f'protobuf>={protoc}; extra == "proto"',
    ]
    assert "A project with protos" in metadata


def test_a_wheel_from_the_sdist_is_identical(full, wheel, tmp_path):
    command = [sys.executable, "-m", "build", "-nx", "--outdir", tmp_path, full.root]
    run(*command, **with_tool(full.python))
    assert (tmp_path / wheel.name).read_bytes() == wheel.read_bytes()
    with tarfile.open(tmp_path / "full_demo-1.0.tar.gz") as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
        assert b"Dynamic: Requires-Dist" in sdist.extractfile("full_demo-1.0/PKG-INFO").read()
    assert {"csrc/include/full/bits.h", "proto/shapes/line.proto", "smoke.py"} < names
    assert not [name for name in names if re.search(r"build/|\.so|_pb2|_opforge", name)]


def test_an_editable_install_takes_config_settings(copy_project, own_target):
    project = copy_project("full")
    command = [sys.executable, "-m", "pip", "--python", own_target, "install", "--no-deps"]
    command += ["--no-build-isolation", "-e", project.root]
    refused = run(*command, "-CDEBUG=maybe", expect=1, **with_tool(own_target)).output
    assert "DEBUG cannot be 'maybe' (config-settings)" in refused
    assert "Traceback" not in refused
    run(*command, "-CNO_TEST=1", "-CDEBUG=1", DEBUG="0", **with_tool(own_target))
    assert package_files(project) == IN_PLACE
    assert not list(project.root.glob("build/opforge/*/tests/levels"))
    script = "from full._opforge import build_info; print(build_info()['flags']['DEBUG'])"
    assert run(own_target, "-c", script, cwd="/").stdout == "True\n"


def test_a_wheel_takes_no_built_file_from_the_source_tree(copy_project):
    project = copy_project("demo")
    for name in ("_C.so", "old.cpython-311-x86_64-linux-gnu.so", "notes.txt"):
        project.write(f"src/demo/{name}", "stale")
    project.configure(exclude=["*.txt"])
    warnings = project.opforge("wheel").stderr.splitlines()
    assert [line.split()[1] for line in warnings] == ["demo/old.cpython-311-x86_64-linux-gnu.so"]
    (wheel,) = project.root.glob("wheels/cpu/*.whl")
    assert b"stale" not in members(wheel).values()


def test_no_file_of_the_user_is_replaced_or_hidden(demo):
    demo.write("public/_options.h", "// public")
    demo.write("src/demo/include/_options.h", "// mine")
    demo.configure(headers=["public"])
    assert "would overwrite" in demo.rebuild(expect=2).stderr
    assert "in the place of" in demo.opforge("wheel", expect=2).stderr
    assert (demo.root / "src/demo/include/_options.h").read_text() == "// mine"
    demo.write("src/demo/_C.py", "")
    assert "would hide demo/_C.py" in demo.rebuild(expect=2).stderr


def test_cmake_finds_an_installed_wheel(full, wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path / "site packages", "zip")
    (tmp_path / "main.cpp").write_text(
        "#include <full/bits.h>\nint main() { return shared_bits(); }"
    )
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.19)
        project(consumer CXX)
        find_package(full CONFIG REQUIRED)
        add_executable(consumer main.cpp)
        target_link_libraries(consumer PRIVATE full::full)
    """)
    with_torch = with_tool(full.python)["PYTHONPATH"].replace(os.pathsep, ";")
    prefixes = f"-DCMAKE_PREFIX_PATH={tmp_path / 'site packages'};{with_torch}"
    run(CMAKE, "-S.", "-Bbuild", prefixes, cwd=tmp_path)
    run(CMAKE, "--build", "build", cwd=tmp_path)
    run(tmp_path / "build/consumer", expect=128)


def test_smoke(full, wheel):
    output = opforge("smoke", wheel, "--python", full.python).output
    assert "2 protos, 1 header" in output
    assert "-bit vectors" in output


def test_smoke_fails_with_the_script(copy_project):
    project = copy_project("demo")
    project.write("smoke.py", "raise SystemExit('the result is wrong')")
    project.configure(smoke="smoke.py")
    wheel = project.wheel()
    output = opforge("smoke", wheel, "--python", project.python, expect=1).stderr
    assert "the result is wrong" in output
    wheel.write_bytes(wheel.read_bytes()[:500])
    output = opforge("smoke", wheel, "--python", project.python, expect=1).stderr
    assert "truncated or damaged" in output


def test_smoke_refuses_a_format_that_it_does_not_know(tmp_path, target):
    with zipfile.ZipFile(tmp_path / "demo-1-py3-none-any.whl", "w") as archive:
        archive.writestr("demo/_opforge.json", '{"format": 99}')
        archive.writestr("demo-1.dist-info/METADATA", "")
    assert "cannot read" in opforge("smoke", tmp_path, "--python", target, expect=2).stderr


def test_the_best_level_is_chosen_and_can_be_lowered(full):
    cpu = Path("/proc/cpuinfo").read_text().split()
    best = 512 if "avx512vl" in cpu else 256 if "avx2" in cpu else 128
    for limit, bits in (("", 512), ("avx512", 512), ("AVX2", 256), ("baseline", 128)):
        assert full.call("vector_bits", "src/full/_C.so", OPFORGE_ISA=limit) == min(best, bits)


def test_no_wide_copy_of_an_inline_function_reaches_the_baseline(full):
    assert full.call("shared_bits", "src/full/_C.so") == 128


def test_a_wheel_refuses_native_code(full):
    assert "-march=native" in full.opforge("wheel", expect=2, CXXFLAGS="-march=native").stderr


def test_ctest_runs_each_level(copy_project):
    project = copy_project("full")
    project.configure(test_requires=[])
    assert "levels" not in project.rebuild(NO_TEST="1").output
    verdicts = dict(re.findall(r"levels\.(\w+) \.+[ *]+(\w+)", project.opforge("test").output))
    cpu = Path("/proc/cpuinfo").read_text().split()
    assert verdicts.pop("baseline") == "Passed"
    for level, verdict in verdicts.items():
        assert verdict == ("Passed" if level.replace("512", "512vl") in cpu else "Skipped")
    project.edit("csrc/tests/main.cpp", "128", "64")
    assert "the C++ tests failed" in project.opforge("test", expect=1).stderr


def test_compile_commands_cover_every_source(full):
    entries = json.loads((full.root / "build/compile_commands.json").read_text())
    assert set(full.root.glob("csrc/**/*.cpp")) < {Path(entry["file"]) for entry in entries}


def test_a_proto_error_has_the_real_path(copy_project):
    project = copy_project("full")
    project.edit("proto/shapes/line.proto", "Point start", "Pint start")
    assert f"{project.root}/proto/shapes/line.proto:7:" in project.rebuild(expect=1).stderr


def test_a_project_with_its_own_cmakelists(demo):
    demo.write("CMakeLists.txt", """
        include(Opforge)
        add_library(helper STATIC helper.cpp)
        opforge_target_sources(demo._C SOURCES csrc/answer.cpp)
        target_link_libraries(demo._C PRIVATE helper)
        if(USE_FAST)
          target_compile_definitions(helper PRIVATE BONUS=5)
        endif()
    """)  # fmt: skip
    demo.write("helper.cpp", "int bonus() { return BONUS; }")
    demo.edit("csrc/answer.cpp", "return kAnswer", "return bonus() + kAnswer")
    demo.edit("csrc/include/answer.h", "constexpr", "int bonus();\nconstexpr")
    demo.configure(cmake="CMakeLists.txt")
    demo.configure("libraries", "demo._C", sources=[])
    demo.rebuild(USE_FAST="1")
    assert demo.call() == 1147


def test_defines_and_flags_stay_text(demo):
    text = r"""a b, 'c' > $HOME `id` #1 \\ %"""
    demo.write("csrc/plain.c", "int from_c(void) { return 3; }")
    demo.write("csrc/text.cpp", f"""
        #include <cstring>
        extern "C" int from_c();
        extern "C" __attribute__((visibility("default"))) int same() {{
          return TWICE(from_c()) * (std::strcmp(TEXT, "{text}") == 0);
        }}
    """)  # fmt: skip
    defines = [f'TEXT="{text}"', "TWICE(x)=2*x"]
    demo.configure("libraries", "demo._C", sources=["csrc/*.c*"], defines=defines)
    demo.rebuild()
    assert demo.call("same") == 6
