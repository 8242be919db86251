"""Our reading of ninja's private files, against what the real ninja writes and accepts."""

import os
import random

import pytest
from opforge.compile.ninja.deps_log import DepsLog
from opforge.compile.paths import as_spelled

from harness import run
from opforge.base.errors import BuildError
from opforge.compile import programs
from opforge.compile.ninja import depfiles, manifest
from opforge.compile.ninja.run import accept_new_mtimes

# Names of every length modulo four, since the log pads them.
HEADERS = {"a.o": ["x.h", "xy.h", "xyz.h", "with space.h", "é.h"], "b.o": ["x.h", "../up.h"]}
MANIFEST = """
rule CXX_COMPILER_demo
  command = cp $out.listed $out.d && touch $out
  depfile = $out.d
  deps = gcc
rule CXX_LINKER_demo
  command = touch $out
build a.o: CXX_COMPILER_demo a$ 1.cpp || first
build b.o: CXX_COMPILER_demo b.cpp
build lib.so: CXX_LINKER_demo a.o | b.o
build first: phony
"""


def ninja(folder):
    return run(programs.find("ninja", os.environ), cwd=folder).stdout


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "build"
    folder.mkdir()
    (folder / "build.ninja").write_text(MANIFEST)
    for output, headers in HEADERS.items():
        listed = " ".join(name.replace(" ", "\\ ") for name in headers)
        (folder / f"{output}.listed").write_text(f"{output}: {listed}\n", encoding="utf-8")
    for name in ("a 1.cpp", "b.cpp", *HEADERS["a.o"], *HEADERS["b.o"]):
        (folder / name).touch()
    ninja(folder)
    return folder


def headers_of(folder, output):
    return [os.path.normpath(folder / name) for name in HEADERS[output]]


def test_it_lists_what_each_object_read(folder):
    log = DepsLog(folder)
    for output in HEADERS:
        assert log.inputs(str(folder / output)) == headers_of(folder, output)
        assert log.mtime(str(folder / output)) == (folder / output).stat().st_mtime_ns
    assert (log.inputs("unknown"), log.mtime("unknown")) == ([], None)


def test_the_last_record_of_an_object_counts(folder):
    (folder / "a.o.listed").write_text("a.o: xy.h\n")
    (folder / "a.o").unlink()
    ninja(folder)
    assert DepsLog(folder).inputs(str(folder / "a.o")) == [str(folder / "xy.h")]


def test_steps_have_the_manifests_inputs_and_the_logs(folder):
    (folder / "lib.so.d").write_text("lib.so: a.o libm.a\n\nlibm.a:\n")
    first, _, link = manifest.read_steps(folder, DepsLog(folder))
    assert (first.kind, first.main_output) == ("compile", str(folder / "a.o"))
    assert first.inputs == [str(folder / "a 1.cpp"), *headers_of(folder, "a.o")]
    assert link.kind == "link"
    assert link.inputs == [str(folder / name) for name in ("a.o", "b.o", "libm.a", "lib.so.d")]


def test_ninja_accepts_the_mtimes_that_we_record(folder):
    later, output = (folder / "lib.so").stat().st_mtime_ns + 10**10, folder / "a.o"
    for path in (folder / "xyz.h", output):
        os.utime(path, ns=(later, later))
    with open(folder / ".ninja_deps", "ab") as file:
        file.write(b"\x08\x00")  # as a killed ninja leaves it
    accept_new_mtimes(folder, {str(output): later}, DepsLog(folder), os.environ)
    assert DepsLog(folder).mtime(str(output)) == later
    assert "a.o.listed" not in ninja(folder)


def test_a_log_cut_anywhere_gives_whole_records_or_none(folder):
    whole = (folder / ".ninja_deps").read_bytes()
    for size in range(len(whole)):
        (folder / ".ninja_deps").write_bytes(whole[:size])
        log = DepsLog(folder)
        for output in HEADERS:
            assert log.inputs(str(folder / output)) in ([], headers_of(folder, output))


def test_one_damaged_byte_spoils_at_most_one_path(folder):
    whole, generator = (folder / ".ninja_deps").read_bytes(), random.Random(1)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[generator.randrange(len(whole))] = generator.randrange(256)
        (folder / ".ninja_deps").write_bytes(damaged)
        inputs = DepsLog(folder).inputs(str(folder / "b.o"))
        assert len(set(inputs) - {*headers_of(folder, "b.o")}) <= 1


def test_another_format_does_not_pass_for_an_empty_log(folder):
    (folder / ".ninja_deps").write_bytes(b"# ninjadeps\n\x05\0\0\0")
    with pytest.raises(BuildError, match="cannot read"):
        DepsLog(folder).require_readable()
    DepsLog(folder).remove_if_unreadable()
    assert not (folder / ".ninja_deps").exists()


def test_ninja_follows_a_link_in_a_path_that_we_corrected(folder, tmp_path):
    (tmp_path / "real/sub").mkdir(parents=True)
    (tmp_path / "real/above.h").touch()
    (tmp_path / "link").symlink_to("real/sub")
    (folder / "b.o.listed").write_text("b.o: x.h ../link/../above.h\n")
    (folder / "b.o").unlink()
    run(programs.find("ninja", os.environ), "-dkeepdepfile", cwd=folder)
    objects = [str(folder / "a.o"), str(folder / "b.o")]
    assert depfiles.correct(folder, objects, DepsLog(folder)) == objects[1:]
    assert DepsLog(folder).inputs(objects[1]) == [f"{folder}/x.h", f"{tmp_path}/link/../above.h"]
    assert "no work to do" in ninja(folder)
    os.utime(tmp_path / "real/above.h", (2**32, 2**32))
    assert "b.o.listed" in ninja(folder)


@pytest.mark.parametrize(
    ("reported", "watched"),
    [
        ("ops/a/../b.h", "/p/build/ops/b.h"),
        ("../src/./a.h", "/p/src/a.h"),
        ("../src/link/../a.h", "/p/src/link/../a.h"),
        ("torch/include/../a.h", "/p/build/torch/include/../a.h"),
        ("/usr//lib/../a.h", "/usr/lib/../a.h"),
    ],
)
def test_a_parent_stays_in_a_path_where_a_link_may_come_before_it(reported, watched):
    assert as_spelled("/p/build", reported) == watched
