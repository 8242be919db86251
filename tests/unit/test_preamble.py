import pytest

from opforge.launcher.headers import preamble
from opforge.launcher.headers.command import parse

TORCH = "#include <torch/extension.h>\n"


@pytest.fixture
def scan(tmp_path):
    def scan(source, header="", *options):
        (tmp_path / "own.h").write_text(header)
        (tmp_path / "a.cpp").write_text(source)
        return preamble.scan(
            parse(["c++", *options, "-o", "a.o", "-c", str(tmp_path / "a.cpp")], "torch")
        )

    return scan


@pytest.mark.parametrize(
    ("source", "header"),
    [
        (f"\ufeff/* a\n b */ // c\n#include <vector>\n{TORCH}int x;", ""),
        (f"#ifdef X\n#include <Python.h>\n#endif\n#include <ATen/ATen.h>\n{TORCH}", ""),
        ('#include "own.h"', f"#pragma once\n{TORCH}"),
        ('#include "own.h"', f'#ifndef OWN_H\n#define OWN_H\n#include "own.h"\n{TORCH}#endif'),
    ],
)
def test_a_header_that_is_sure_to_come_first(scan, source, header):
    assert scan(source, header).header == "torch/extension.h"


@pytest.mark.parametrize(
    ("source", "header"),
    [
        (f"int x;\n{TORCH}", ""),
        (f"#if 0\n{TORCH}#endif", ""),
        (f"/*\n{TORCH}*/", ""),
        (f"// continued \\\n{TORCH}", ""),
        (f"#pragma pack(1)\n{TORCH}", ""),
        (f"#include <other/config.h>\n{TORCH}", ""),
        (f"#include NAME\n{TORCH}", ""),
        (f'#include "own.h"\n{TORCH}', "using namespace std;"),
        ('#ifdef X\n#include "own.h"\n#endif', TORCH),
        ('#define OWN_H\n#include "own.h"', f"#ifndef OWN_H\n#define OWN_H\n{TORCH}#endif"),
        ('#include "own.h"', f"#ifndef OWN_H\n#define OWN_H\n#else\n{TORCH}#endif"),
    ],
)
def test_anything_else(scan, source, header):
    assert scan(source, header) is None


def test_macros_before_it_are_collected(scan):
    found = scan(f"#define A B\n#if A > C\n#undef D\n#endif\n{TORCH}#define LATER", "", "-DC=E")
    assert (found.defined, found.tested) == ({"A", "D"}, {"A", "B", "C", "E"})


def test_torch_h_includes_python_only_in_a_module(scan):
    source = "#include <torch/torch.h>"
    assert scan(source).header == "torch/all.h"
    assert scan(source, "", "-DTORCH_API_INCLUDE_EXTENSION_H").header == "torch/extension.h"


@pytest.mark.parametrize("options", [["-include", "x.h"], ["@file"], ["-iquote", "."], ["-Wp,-DX"]])
def test_a_command_that_hides_part_of_its_input(options):
    assert parse(["c++", *options, "-o", "a.o", "-c", "a.cpp"], "torch") is None
