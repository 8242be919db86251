"""Every ASCII punctuation character in a path either works or is refused by name."""

import string

import pytest

from harness import members, need, run
from integration.rebuilds.support import compiled, steps

pytestmark = pytest.mark.long

REFUSED = '"$;\\|'
WORKING = "".join(sorted(set(string.punctuation) - set(REFUSED) - {"/"})) + " é字"
MISREAD_BY_NINJA = "*<>^`"
IN_FILE_NAMES = "".join(c for c in WORKING if c not in MISREAD_BY_NINJA)


@pytest.mark.parametrize("cache", [0, 1])
def test_rebuild_and_wheel_with_all_that_works_at_once(copy_project, own_target, cache):
    if cache:
        need("ccache")
    folder = WORKING.replace("<", "").replace(">", "")  # for those, see the next test
    demo, odd = copy_project("demo", f"a{folder}z"), f"a{IN_FILE_NAMES}z"
    demo.python = own_target
    demo.edit("csrc/answer.cpp", "answer.h", f"{odd}.h")
    (demo.root / "csrc/answer.cpp").rename(demo.root / f"csrc/{odd}.cpp")
    demo.write(f"{odd}/{odd}.h", "constexpr int kAnswer = 1;\n")
    demo.write(f"src/demo/{odd}.txt", "data")
    demo.write("proto/a.proto", 'syntax = "proto3";\nmessage A {}\n')
    demo.configure(headers=[odd], protos={"root": "proto", "package": "demo.proto"})

    demo.opforge("rebuild", USE_CCACHE=cache)
    imported = run(own_target, "-c", "import demo; print(ascii(demo.__file__))", cwd="/").stdout
    assert imported.strip() == ascii(f"{demo.root}/src/demo/__init__.py")
    assert demo.call() == 1
    assert steps(demo.rebuild(USE_CCACHE=cache)) == {}

    demo.write(f"{odd}/{odd}.h", "constexpr int kAnswer = 2;\n")
    assert len(compiled(demo.rebuild(USE_CCACHE=cache))) == 1
    assert demo.call() == 2

    packed = members(demo.wheel(USE_CCACHE=cache))
    assert {f"demo/{odd}.txt", f"demo/include/{odd}.h", "demo/proto/a_pb2.py"} <= packed.keys()
    assert packed["demo/_C.so"] == (demo.root / "src/demo/_C.so").read_bytes()


def test_angle_brackets_in_the_projects_path_work_unless_it_generates_code(copy_project):
    demo = copy_project("demo", "a<>z")
    assert "demo/_C.so" in members(demo.wheel())
    assert compiled(demo.rebuild()) == []
    demo.write("proto/a.proto", 'syntax = "proto3";\n')
    demo.configure(protos={"root": "proto", "package": "demo.proto"})
    assert "CMake cannot cope with '<'" in demo.rebuild(expect=2).stderr


def test_a_file_name_that_ninja_misreads_is_watched_like_any_other(demo):
    odd = f"a{MISREAD_BY_NINJA}z"
    demo.write(f"csrc/{odd}.cpp", "")
    demo.write("csrc/include/answer.h", f'#include "{odd}.h"\n')
    for value in (1, 2):
        demo.write(f"csrc/include/{odd}.h", f"constexpr int kAnswer = {value};\n")
        demo.rebuild()
        assert demo.call() == value
    demo.write("csrc/other.cpp", "")
    assert compiled(demo.rebuild()) == ["csrc/other.cpp"]


@pytest.mark.parametrize("character", [*REFUSED, "[", "]", "\n"])
def test_the_rest_is_refused(copy_project, character):
    in_root, in_source = copy_project("demo", f"a{character}z"), copy_project("demo")
    in_source.write(f"csrc/a{character}z.cpp", "")
    culprit = "an unpaired square bracket" if character in "[]" else repr(character)
    assert f"CMake cannot cope with {culprit}" in in_root.rebuild(expect=2).stderr
    assert f"CMake cannot cope with {culprit}" in in_source.opforge("wheel", expect=2).stderr
