"""The reader of binaries, on really compiled libraries, and the follower, on made-up ones."""

import platform
from pathlib import Path

import pytest

from faulty import compile_library
from harness import need, run
from opforge import binary
from opforge.binary import elf
from opforge.binary.dependencies import follow
from opforge.binary.model import LINUX, Binary, DamagedBinaryError
from opforge.runtime import binaries as shipped

SOURCE = """
int puts(const char*); void loose(void); __attribute__((weak)) void optional(void);
void entry(void) { puts(""); loose(); optional(); }
"""


@pytest.fixture
def library(tmp_path):
    options = "-Wl,-soname,libown.so.1,--enable-new-dtags,-rpath,$ORIGIN/a:/b"
    compile_library(tmp_path / "own.so", SOURCE, options, "-fno-builtin")
    return tmp_path / "own.so"


def test_what_a_library_asks_of_the_loader(library):
    found = binary.read(library)
    assert (found.machine, found.is_program) == (platform.machine(), False)
    assert (found.rpath, found.runpath) == ((), ("$ORIGIN/a", "/b"))
    assert found.names == {"own.so", "libown.so.1"}
    assert "libc.so.6" in found.needed


def test_symbols(library):
    symbols = binary.read_symbols(binary.read(library))
    assert "entry" in symbols.exports
    assert {"puts", "loose"} <= symbols.imports
    assert "optional" not in symbols.imports
    assert symbols.unversioned_imports == {"loose"}


@pytest.mark.parametrize("target", ["i686", "aarch64", "armv7", "powerpc64"])
def test_symbols_of_each_word_size_and_byte_order(tmp_path, target):
    need("clang", "ld.lld")
    (tmp_path / "a.c").write_text("void loose(void); void entry(void) { loose(); }")
    options = ("-fuse-ld=lld", "-nostdlib", "-shared", "-fPIC")
    run("clang", f"--target={target}-linux-gnu", *options, "a.c", "-o", "a.so", cwd=tmp_path)
    symbols = binary.read_symbols(binary.read(tmp_path / "a.so"))
    assert (symbols.exports, symbols.imports) == ({"entry"}, {"loose"})


def test_edits(library, tmp_path):
    (tmp_path / "edited").write_bytes(elf.with_rpath_for_runpath(library))
    assert binary.read(tmp_path / "edited").rpath == ("$ORIGIN/a", "/b")
    (tmp_path / "edited").write_bytes(elf.without_soname(library))
    assert binary.read(tmp_path / "edited").soname is None


def test_other_files(library, tmp_path):
    assert shipped.is_whole(library)
    library.write_bytes(library.read_bytes()[:-1])
    assert shipped.is_elf(library)
    assert not shipped.is_whole(library)
    library.write_bytes(library.read_bytes()[:20])
    with pytest.raises(DamagedBinaryError):
        binary.read(library)
    assert binary.read_if_sound(library) is binary.read_if_sound(tmp_path / "absent") is None
    library.write_text("INPUT(libother.so)")
    assert binary.read(library, with_windows=True) is None


def made_up(location, *needed, **more):
    return Binary(Path(location), location, LINUX, "x86_64", False, needed, **more)


def load(first, *others, **options):
    files = {item.location: item for item in others}

    def find(need):
        return need.loaded or next(filter(None, map(files.get, need.places)), None)

    found = follow(first, find, **options)
    return [item.location for item in found.binaries], [need.name for need in found.unmet]


def test_only_an_rpath_is_inherited():
    others = made_up("/p/lib/a", "b"), made_up("/p/lib/b")
    assert load(made_up("/p/x", "a", rpath=("$ORIGIN/lib",)), *others)[1] == []
    with_runpath = made_up("/p/x", "a", runpath=("$ORIGIN/lib",))
    assert load(with_runpath, *others)[1] == ["b"]
    assert load(with_runpath, *others, inherit_runpath=True)[1] == []


def test_a_runpath_hides_an_inherited_rpath():
    first = made_up("/p/x", "a", rpath=("$ORIGIN",))
    assert load(first, made_up("/p/a", "b", runpath=("/other",)), made_up("/p/b"))[1] == ["b"]


def test_a_loaded_library_answers_to_its_soname_and_ends_a_cycle():
    first = made_up("/p/x", "a", "$ORIGIN/sub/b", "gone", runpath=("$ORIGIN",), soname="libx")
    others = made_up("/p/a", "libb", "libx", "gone"), made_up("/p/sub/b", "a", soname="libb")
    assert load(first, *others) == (["/p/x", "/p/a", "/p/sub/b"], ["gone"])
