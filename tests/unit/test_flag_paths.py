import pytest

from opforge.cxx import flag_paths
from opforge.plan.options import not_below
from opforge.toolchain.accelerators.cuda import options


@pytest.mark.parametrize(
    "expected",
    [
        "-I<inc> -I <inc> -isystem <a> -isystem<b> -iquote <c> -include <pre.h> -imacros<m.h>",
        "--include-path=<inc> --pre-include <pre.h> --options-file <more> @<rest>",
        "-Wl,--version-script=<a.map> -Wl,--version-script,<a.map> -Wl,-T,<a.ld> -T <a.ld>",
        "-Wl,--dynamic-list -Wl,<list> -Xlinker --version-script -Xlinker <a.map>",
        "-Wl,--whole-archive,<lib/libx.a>,--no-whole-archive <{pkg}/lib/libx.so> -L<{pkg}>",
        "-Xcompiler=-include,<pre.h> -Xcompiler -I<inc>,-Wall -Wa,-I<data>",
        "-fprofile-use=<data> -fsanitize-ignorelist=<list> --sysroot=<root>",
        "-DPATH=inc -D inc -DLIST={a} -Wl,-soname,libx.so -Wl,-rpath,lib -fprofile-use -O3",
        "-Wl,--exclude-libs,libx.a -Wl,-Bstatic -Wl,-Ttext=0 -lm -pthread -Wall",
    ],
)
def test_exactly_the_paths_are_found(expected):
    words = expected.replace("<", "").replace(">", "").split()
    assert flag_paths.rewrite(words, lambda path: f"<{path}>") == expected.split()


@pytest.mark.parametrize(
    ("given", "needed", "kept"),
    [
        ("-std=c++17 -O2", 20, "-O2"),
        ("-std=gnu++98 -std=c++2a", 20, "-std=c++2a"),
        ("-std=c++23", 20, "-std=c++23"),
        ("-std=c++14", None, "-std=c++14"),
    ],
)
def test_a_variable_does_not_lower_the_projects_standard(given, needed, kept):
    assert not_below(given.split(), needed) == kept.split()


def test_nvcc_gets_the_preprocessors_options_in_its_own_spelling():
    words = ["-DA=1,2", "-isystem/x", "-isystem", "/y", "-O2", "-Wp,-D_FORTIFY_SOURCE=2"]
    assert list(options.for_preprocessor(words)) == [
        *(r"-DA=1\,2", "-isystem", "/x", "-isystem", "/y"),
        *("-Xcompiler=-O2", "-D_FORTIFY_SOURCE=2"),
    ]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("-rdc=true", True),
        ("-O3 -rdc true", True),
        ("--relocatable-device-code=true", True),
        ("-dc", True),
        ("-rdc=true -rdc=false", False),
        ("-DX=-rdc=true", False),
    ],
)
def test_every_spelling_of_relocatable_code(words, expected):
    assert options.is_relocatable(words.split()) is expected
