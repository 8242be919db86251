"""The one parser of compilers' commands, of their depfiles, and of #include lines."""

import shlex

import pytest

from opforge.cxx import depfile, includes
from opforge.cxx.command import Command, standard_in
from opforge.launcher.headers import lean, preprocessed
from opforge.launcher.headers.command import parse
from opforge.launcher.headers.usage import Usage


def parsed(text):
    return Command(shlex.split(text))


@pytest.mark.parametrize(
    ("text", "source", "language"),
    [
        ("ccache g++ -I a.c -c x.cpp -o x.o -include y.cc", "x.cpp", "c++"),
        ("c++ -MMD -MF x.o.d -c x.c -o x.o", "x.c", "c++"),
        ("distcc gcc -c x.c -o x.o", "x.c", "c"),
        ("nvcc --dependency-output x.d -lineinfo -Xcompiler -o -c x.cu -o x.o", "x.cu", "cu"),
        ("nvcc -dc x.cpp -x cu -o x.o", "x.cpp", "cu"),
        ("/opt/rocm/bin/hipcc -c x.cpp -o x.o", "x.cpp", "hip"),
        ("cc -c a.c b.c", "", "c++"),
        ("cc -E -c a.c -o a.i", "", "c++"),
    ],
)
def test_a_compile(text, source, language):
    command = parsed(text)
    assert (command.source, command.language, command.is_link) == (source, language, False)
    assert command.words == shlex.split(text.removeprefix("ccache "))


@pytest.mark.parametrize(
    ("text", "is_link"),
    [
        ("x86_64-linux-gnu-gcc-12 a.o -o a", True),
        ("my-linker -shared a.o -o a.so", True),
        ("nvcc a.o -o dlink.o -dlink", True),
        ("cc -shared a.c -o a.so", False),
        ("strip -o b.so a.so", False),
    ],
)
def test_a_link(text, is_link):
    assert parsed(text).is_link == is_link


def test_every_spelling_of_an_option_has_one_name():
    command = parsed("nvcc -Ia -I b --include-path=c --include-path d -isystem=e -isystemf -DX=1")
    assert (command.values("-I"), command.values("-isystem")) == ([*"abcd"], ["e", "f"])
    assert command.without("-I", "-isystem") == ["nvcc", "-DX=1"]


def test_options_that_are_passed_on_or_read_from_files_are_found(tmp_path):
    (tmp_path / "outer").write_text("-Ia @inner @outer")
    (tmp_path / "inner").write_text("'-Ib c'")
    items = parsed("nvcc @outer -Xcompiler '-Id,-Ie -If' -Wp,-I,g").expanded(str(tmp_path))
    assert [item.value for item in items if item.name == "-I"] == ["a", "b c", *"defg"]


@pytest.mark.parametrize(
    ("text", "year"), [("-std=c++14 --std gnu++2a", 20), ("-std=c++1z", 17), ("-std=c11", None)]
)
def test_the_last_standard_wins(text, year):
    assert standard_in(text.split()) == year


def test_a_depfile_with_unusual_names(tmp_path):
    (tmp_path / "d").write_text("a.o: a\\ b.c \\\n x\\#$$*.h ../l/../y.h\n\nx.h:\n")
    assert depfile.of_compiler(tmp_path / "d") == ["a b.c", "x#$*.h", "../l/../y.h"]
    assert depfile.as_spelled("/p/build", "../l/../y.h") == "/p/l/../y.h"


def test_includes_and_questions():
    text = """#include <a.h>
      #  include_next /* c */ "b.h"
    /* c */ #import \\\n <c.h>
    #include NAME
    // #include <commented.h>
    #if __has_include ("d.h") || LIB_HAS_INCLUDE(<e/f.h>) || __has_include(x)
    """
    assert includes.included_by(text) == [("a.h", 0), ("b.h", 1), ("c.h", 0), ("", 1)]
    assert [item.name for item in includes.asked_by(text)] == ["d.h", "e/f.h", ""]


@pytest.mark.parametrize(
    "piece",
    ["f0", '\\"', "/* ", "/**/", "# include ", "#if x ", ".", "a:", " ", "include<", "-> "],
)
def test_the_scans_get_through_a_long_line(piece, tmp_path):
    """A scan that is not linear would take hours."""
    source, line = tmp_path / "a.cpp", f"x{piece * 200_000}"
    source.write_text(f'#include <first.h>\n#include {piece * 100}\n{line}\n"{line}')
    command = parse(["c++", "-c", str(source), "-o", "a.o"], "torch")
    text = source.read_text()
    assert includes.included_by(text)[0].name == "first.h"
    assert includes.asked_by(text) == []
    assert "first" not in preprocessed.tested_in(text) | {*includes.names_in_macros(text)}
    assert lean.choose(command, Usage(command), None, "") == {}
