"""Inputs that a depfile misspells or lacks: links, new files, embedded files, and the date.

These go through ccache where it is installed, since a cache can only add ways to be stale.
"""

import os
import shutil

import pytest

from harness import need, run
from integration.rebuilds.support import EXPORT, Compiler, cache_counts, compiled, steps, write

pytestmark = pytest.mark.long


def returning(demo, expression, before=""):
    demo.write("csrc/answer.cpp", f"{before}\n{EXPORT} int answer() {{ return {expression}; }}\n")


def rebuilt(demo, **env):
    """The answer after a rebuild, which must leave nothing for the next one to do."""
    demo.rebuild(**env)
    assert steps(demo.rebuild(**env)) == {}
    return demo.call()


def rebuilt_from_the_cache(demo, **env):
    shutil.rmtree(demo.root / "build")
    return rebuilt(demo, **env)


def archive(path, value, *options):
    write(path.with_name("part.cpp"), f"int part() {{ return {value}; }}")
    run("c++", "-fPIC", "-c", "part.cpp", cwd=path.parent)
    run("ar", *options or ["rcs"], path.name, "part.o", cwd=path.parent)


@pytest.fixture
def sdk(tmp_path):
    """Two versions, and a function that points the link `current` at one of them."""
    for version in (1, 2):
        write(tmp_path / f"{version}/include/value.h", f"#define VALUE {version}\n")
        write(tmp_path / f"{version}/include/inner.h", '#include "../above.h"\n')
        write(tmp_path / f"{version}/above.h", f"#define VALUE {version}\n")

    def choose(version, folder=""):
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(f"{version}/{folder}")

    return choose


@pytest.mark.parametrize("option", ["-I", "-isystem"])
@pytest.mark.parametrize("header", ["value.h", "inner.h"])
def test_a_link_on_the_way_to_a_header_is_turned(demo, sdk, tmp_path, option, header):
    returning(demo, "VALUE", f"#include <{header}>")
    for version in (1, 2, 1):
        sdk(version, "include")
        assert rebuilt(demo, CXXFLAGS=f"{option} {tmp_path}/current") == version
    write(tmp_path / "1/above.h", "#define VALUE 3\n", "old")
    assert rebuilt(demo, CXXFLAGS=f"{option} {tmp_path}/current") == (
        1 if header == "value.h" else 3
    )


def test_a_link_on_the_way_to_a_cuda_header_is_turned(demo, sdk, tmp_path):
    need("nvcc")
    (demo.root / "csrc/answer.cpp").rename(demo.root / "csrc/answer.cu")
    demo.write("csrc/answer.cu", f"#include <value.h>\n{EXPORT} int answer() {{ return VALUE; }}")
    flags = ["-isystem", f"{tmp_path}/current/include"]
    demo.configure("libraries", "demo._C", sources=["csrc/*.cu"], cuda_flags=flags)
    for version in (1, 2):
        sdk(version)
        assert rebuilt(demo, USE_CUDA=1) == version


def test_a_link_on_the_way_to_a_library_is_turned(demo, sdk, tmp_path):
    returning(demo, "part()", "int part();")
    for version in (1, 2):
        archive(tmp_path / f"{version}/lib/libpart.a", version)
    for version in (1, 2):
        sdk(version, "include")
        assert rebuilt(demo, LDFLAGS=f"-L{tmp_path}/current/../lib -lpart") == version


@pytest.mark.parametrize(
    ("included", "hiding"),
    [
        ("impl.tcc", "csrc/impl.tcc"),
        ("table.txt", "csrc/table.txt"),
        ("part.cu", "csrc/part.cu"),
        ("Dense", "csrc/Dense"),
        ("a/b/deep.h", "csrc/a/b/deep.h"),
        ("../sibling/up.h", "sibling/up.h"),
        ("value.h", "../outside/value.h"),
        ("a/value.h", "../not yet there/a/value.h"),
    ],
)
def test_a_new_file_hides_another(demo, included, hiding):
    write(demo.root.parent / os.path.normpath(f"last/include/{included}"), "#define VALUE 1\n")
    for folder in ("last/include", "outside"):
        (demo.root.parent / folder).mkdir(exist_ok=True)
    folders = [demo.root.parent / name for name in ("outside", "not yet there", "last/include")]
    demo.configure("libraries", "demo._C", cxx_flags=[f"-I{folder}" for folder in folders])
    returning(demo, "VALUE", f'#include "{included}"')
    assert rebuilt(demo) == 1
    demo.write(hiding, "#define VALUE 2\n")
    assert rebuilt(demo) == 2
    demo.write(hiding, "#define VALUE 3\n")
    assert rebuilt(demo) == 3
    assert rebuilt_from_the_cache(demo) == 3
    (demo.root / hiding).unlink()
    assert rebuilt(demo) == 1


def test_a_new_file_hides_a_standard_header(demo):
    returning(demo, "VALUE", "#include <cstddef>\n#ifndef VALUE\n#define VALUE 1\n#endif")
    demo.rebuild()
    demo.write("csrc/include/cstddef", "#define VALUE 2\n")
    assert rebuilt(demo) == 2


@pytest.mark.parametrize(
    "question",
    [
        "#if __has_include(<sub/maybe.cfg>)",
        '#define NAME "sub/maybe.cfg"\n#if __has_include(NAME)',
        "#define HAVE(name) __has_include(name)\n#if HAVE(<sub/maybe.cfg>)",
        "#define PATH(a, b) <sub/a##b.cfg>\n#if __has_include(PATH(may, be))",
    ],
)
def test_a_new_file_answers_has_include(demo, question):
    demo.write("csrc/include/sub/other.h", "")
    returning(demo, "VALUE", f"{question}\n#define VALUE 2\n#else\n#define VALUE 1\n#endif")
    assert rebuilt(demo) == 1
    demo.write("csrc/include/sub/maybe.cfg", "")
    assert rebuilt(demo) == 2
    (demo.root / "csrc/include/sub/maybe.cfg").unlink()
    assert rebuilt(demo) == 1


def test_new_files_that_nothing_includes_cost_nothing(demo):
    need("ccache")
    demo.rebuild()
    for name in ("csrc/notes.txt", "csrc/.answer.cpp.swp", "README", "csrc/include/x.py"):
        demo.write(name, "")
    assert steps(demo.rebuild()) == {}
    demo.write("csrc/more/answer.cpp", "")
    assert compiled(demo.rebuild()) == ["csrc/more/answer.cpp"]
    shutil.rmtree(demo.root / "build")
    assert cache_counts(demo.rebuild()) == (3, 0)


def test_a_new_library_hides_another(demo, tmp_path):
    returning(demo, "part()", "int part();")
    archive(tmp_path / "second/libpart.a", 1)
    flags = f"-L{tmp_path}/first -L{tmp_path}/second -lpart"
    assert rebuilt(demo, LDFLAGS=flags) == 1
    archive(tmp_path / "first/libpart.a", 2)
    assert compiled(demo.rebuild(LDFLAGS=flags)) == []
    assert demo.call() == 2


@pytest.mark.parametrize(
    "embedding",
    [
        'asm("BLOB\\"ROOT/csrc/include/blob.bin\\"\\n.text");',
        '#include "embed.h"\nEMBED("blob" ".bin");',
        'asm(".include \\"blob.s\\"");',
    ],
    ids=["by its path", "through a macro", "through an included file"],
)
def test_an_embedded_file_is_edited(demo, embedding):
    directive = ".section .rodata\\n.hidden blob\\nblob: .incbin "
    demo.write(
        "csrc/include/embed.h", f'#define EMBED(file) asm("{directive}\\"" file "\\"\\n.text")'
    )
    demo.write("csrc/include/blob.s", directive.replace("\\n", "\n") + '"blob.bin"\n.text\n')
    source = embedding.replace("BLOB", directive).replace("ROOT", str(demo.root))
    returning(demo, "blob[0]", f'{source}\nextern "C" const char blob[];')
    for value, build in enumerate((rebuilt, rebuilt, rebuilt_from_the_cache), 1):
        write(demo.root / "csrc/include/blob.bin", bytes([value]), "old")
        assert build(demo) == value


def test_source_date_epoch_compiles_what_uses_the_date(demo):
    returning(demo, "__DATE__[10] - '0'")
    demo.write("csrc/other.cpp", "")
    assert rebuilt(demo, SOURCE_DATE_EPOCH=1620000000) == 1
    assert compiled(demo.rebuild(SOURCE_DATE_EPOCH=1650000000)) == ["csrc/answer.cpp"]
    assert demo.call() == 2
    assert rebuilt_from_the_cache(demo, SOURCE_DATE_EPOCH=1680000000) == 3


def test_a_file_of_options_is_edited(demo, tmp_path):
    returning(demo, "VALUE")
    for value in (1, 2):
        write(tmp_path / "options", f"-DVALUE={value}", "old")
        assert rebuilt(demo, CXXFLAGS=f"@{tmp_path}/options") == value


def test_a_declared_script_behind_a_compiler_wrapper(demo, tmp_path):
    returning(demo, "VALUE")
    compiler = Compiler(tmp_path / "c++", f"$(cat {tmp_path}/flags/*)")
    demo.configure(inputs=[f"{tmp_path}/flags/*"])
    write(tmp_path / "flags/a", "-DVALUE=1 ")
    assert rebuilt(demo, CXX=compiler.path) == 1
    write(tmp_path / "flags/a", "-DVALUE=2 ", "unchanged")
    assert rebuilt(demo, CXX=compiler.path) == 2
    write(tmp_path / "flags/b", "-UVALUE -DVALUE=3")
    assert rebuilt(demo, CXX=compiler.path) == 3
    (tmp_path / "flags/b").unlink()
    assert rebuilt(demo, CXX=compiler.path) == 2


@pytest.mark.parametrize("linker", [[], ["-fuse-ld=gold"]])
def test_a_member_of_a_thin_archive_behind_a_linker_script_only_links(demo, linker):
    returning(demo, "part()", "int part();")
    archive(demo.root / "vendor/libpart.a", 1, "rcsT")
    demo.write("vendor/libscript.so", "/* A script */\nINPUT(-lpart)\n")
    demo.configure("libraries", "demo._C", link_flags=["-Lvendor", "-lscript", *linker])
    assert rebuilt(demo) == 1
    archive(demo.root / "vendor/unused.a", 2)
    assert compiled(demo.rebuild()) == []
    assert demo.call() == 2


def test_a_declared_input_that_is_not_there(demo):
    demo.configure(inputs=["tools/*.sh"])
    assert "'tools/*.sh' matches no file" in demo.rebuild(expect=2).stderr


@pytest.mark.parametrize("use_ccache", ["", "0"])
def test_links_to_ccache_on_path(demo, tmp_path, use_ccache):
    need("ccache", "g++")
    for name in ("c++", "g++"):
        (tmp_path / name).symlink_to(shutil.which("ccache"))
    wrapper = tmp_path / "wrapper"
    write(wrapper, '#!/bin/sh\nexec g++ "$@"\n')
    wrapper.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "USE_CCACHE": use_ccache}
    assert not demo.info(**env)["compiler"][0].startswith(str(tmp_path))
    assert rebuilt(demo, CXX=wrapper, **env) == 42
    demo.write("csrc/answer.h", "constexpr int kAnswer = 7;\n")
    assert rebuilt(demo, CXX=wrapper, **env) == 7


def test_a_wrapper_that_reads_its_options_from_a_file(demo, tmp_path):
    returning(demo, "VALUE", "")
    write(wrapper := tmp_path / "wrapper", '#!/bin/sh\nexec c++ $(cat "$0.options") "$@"\n')
    wrapper.chmod(0o755)
    for value in (1, 2):
        write(tmp_path / "wrapper.options", f"-DVALUE={value}")
        assert rebuilt(demo, CXX=wrapper) == value
    assert "Up to date" in demo.rebuild(CXX=wrapper).output


def test_a_copy_that_pragma_once_skipped_is_edited(demo):
    returning(demo, "VALUE", '#include "first.h"\n#include "copy.h"')
    for name in ("first.h", "copy.h"):
        write(demo.root / "csrc" / name, "#pragma once\n#define VALUE 1\n", "old")
    assert rebuilt(demo) == 1
    demo.write("csrc/copy.h", "#undef VALUE\n#define VALUE 2\n")
    assert rebuilt(demo) == 2


def test_a_dangling_link_gains_and_loses_its_target(demo):
    asks = '#if __has_include("maybe.h")\n#define MORE 10\n#else\n#define MORE 0\n#endif'
    returning(demo, "VALUE + MORE", f'#include "lib/value.h"\n{asks}')
    demo.write("csrc/include/lib/value.h", "#define VALUE 1\n")
    (demo.root / "csrc/lib").symlink_to("../submodule/lib")
    (demo.root / "csrc/maybe.h").symlink_to("../submodule/maybe.h")
    assert rebuilt(demo) == 1
    demo.write("submodule/lib/value.h", "#define VALUE 2\n")
    demo.write("submodule/maybe.h", "")
    assert (rebuilt(demo), rebuilt_from_the_cache(demo)) == (12, 12)
    (demo.root / "submodule/maybe.h").unlink()
    assert rebuilt(demo) == 2


def test_a_link_that_pragma_once_hid_is_turned(demo):
    returning(demo, "VALUE", '#include "first.h"\n#include "link.h"')
    demo.write("csrc/first.h", "#pragma once\n#define VALUE 1\n")
    demo.write("csrc/second.h", "#undef VALUE\n#define VALUE 2\n")
    for target, value in (("first.h", 1), ("second.h", 2)):
        (demo.root / "csrc/link.h").unlink(missing_ok=True)
        (demo.root / "csrc/link.h").symlink_to(target)
        assert rebuilt(demo) == value


def test_a_folder_in_a_nested_file_of_options_is_searched(demo, tmp_path):
    write(tmp_path / "outer", f"@{tmp_path}/inner")
    write(tmp_path / "inner", f"-iquote {tmp_path}/new")
    assert rebuilt(demo, CXXFLAGS=f"@{tmp_path}/outer") == 42
    write(tmp_path / "new/answer.h", "constexpr int kAnswer = 7;\n")
    assert rebuilt(demo, CXXFLAGS=f"@{tmp_path}/outer") == 7


@pytest.mark.parametrize("is_optional", [False, True])
@pytest.mark.parametrize("folder", ["csrc/include", "../outside"])
def test_a_new_build_folder_finds_a_file_whose_name_macros_join(demo, folder, is_optional):
    include = "#include NAME(val, ue)"
    if is_optional:
        include = f"#if __has_include(NAME(val, ue))\n{include}\n#else\n#define VALUE 1\n#endif"
    else:
        demo.write("../last/value.cfg", "#define VALUE 1\n")
    returning(demo, "VALUE", f"#define NAME(start, end) <start##end.cfg>\n{include}")
    demo.write("../outside/other.cfg", "")
    flags = f"-I{demo.root.parent}/outside -I{demo.root.parent}/last"
    assert rebuilt(demo, CXXFLAGS=flags) == 1
    demo.write(f"{folder}/value.cfg", "#define VALUE 2\n")
    assert rebuilt_from_the_cache(demo, CXXFLAGS=flags) == 2
