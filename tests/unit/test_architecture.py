"""The rules of docs/explanation/architecture.md that import-linter cannot check."""

import ast
import re
import sys
import tomllib
from collections import Counter

import pytest

from harness import REPOSITORY, run
from opforge.base import defaults

PACKAGE = REPOSITORY / "build_tools/opforge"
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
# These run in the target's Python: the scripts alone, the packages with each other.
SCRIPTS = {
    "doctor/observe_import.py",
    "toolchain/locate_packages.py",
    "toolchain/describe_target.py",
    "verify/contract/observe_dispatcher.py",
    "verify/inspect_install.py",
}
PORTABLE = ("cxx/", "inputs/", "setup_py/driver/")
IN_THE_TARGET = SCRIPTS | {name for name in SOURCES if name.startswith(PORTABLE)}


def files_with(pattern, outside=()):
    found = {name for name, text in SOURCES.items() if re.search(pattern, text)}
    return {name for name in found if not name.startswith(("runtime/", *outside))}


def test_the_root_holds_only_entry_points():
    assert {name for name in SOURCES if "/" not in name} == {
        "__init__.py",
        "__main__.py",
        "backend.py",
    }


def test_cuda_is_named_only_where_users_or_stored_files_name_it():
    know_compilers = (
        "toolchain/accelerators/",
        "adopt/",
        "setup_py/",
        "launcher/",
        "cxx/",
        "aten/",
        "jit/",
    )
    assert files_with("(?i)cuda|nvcc|nvidia", outside=know_compilers) == {
        "cli/parser.py",
        "inputs/programs.py",
        "toolchain/compiler.py",
        "doctor/gpu.py",
        "doctor/observe_import.py",
        "package/record.py",
        "project/settings.py",
        "release/settings.py",
        "verify/inspect_install.py",
    }


def test_only_the_entry_points_take_the_environment_and_the_streams_from_the_process():
    assert files_with(r"os\.(environ|getenv|putenv)|sys\.stderr") - IN_THE_TARGET == {
        "base/context.py",
        "cli/idle.py",
    }
    assert files_with(r"(?m)^\s*print\(") - SCRIPTS == {"base/log.py"}
    entry_points = {"backend.py", "cli/running.py", "codegen/protos.py", "launcher/main.py"}
    entry_points.add("jit/__init__.py")
    assert files_with(r"Context\.of_this_process") == entry_points


def test_no_stage_compares_the_name_of_an_abi():
    assert not files_with(r"""[=!]= ["'](stable|aten)["']""", outside=("project/",))


def test_one_module_watches_python_code():
    assert files_with("addaudithook") == {"inputs/watcher.py"}


def test_three_modules_ask_what_kind_of_project_it_is():
    assert files_with(r"\.has_own_build") == {
        "project/loading.py",
        "project/work_folders.py",
        "workflows/routes.py",
    }


def test_one_package_finds_include_lines():
    assert files_with(r"re\.\w+\(.*#\S*( \\t\]\*)?\S*include") == {
        "cxx/includes.py",
        "launcher/headers/lean.py",  # it rewrites such lines of torch's
    }


def test_one_package_knows_ninjas_files():
    assert not files_with(r"ninja_(deps|log)|(build|rules)\.ninja", outside=("compile/ninja/",))


def test_one_module_reads_elf_besides_the_one_that_ships():
    assert files_with(r"elftools\.|\\x7fELF|\bDT_NEEDED") == {"binary/elf.py"}
    assert files_with(r"objdump\W+-") == {"compile/cmake/wide_code.py"}  # only to disassemble
    assert files_with(r"import pefile") == {"binary/pe.py"}
    shipped = {name for name, text in SOURCES.items() if "x7fELF" in text} - {"binary/elf.py"}
    assert shipped == {"runtime/binaries.py"}


def test_one_module_follows_needed_libraries():
    # The others look at the direct needs of one file.
    assert files_with(r"\.needed\b") == {
        "binary/dependencies.py",
        "compile/sibling_links.py",
        "doctor/copies.py",
        "doctor/gpu.py",
        "doctor/libraries.py",
        "verify/audit/tags.py",
    }


def test_the_parsers_of_binaries_are_imported_only_to_read_one():
    modules = ("workflows.rebuild", "compile.helper_libraries", "compile.sibling_links")
    script = "".join(f"import opforge.{name}\n" for name in modules)
    script += "import sys; assert not {'elftools', 'pefile'} & {*sys.modules}"
    run(sys.executable, "-c", script, cwd="/", PYTHONPATH=PACKAGE.parent)


def test_one_shipped_module_uses_private_names_of_torch():
    # The rest is the package's own: its objects, its loader, and named tuples.
    own = r"self\._|\._(replace|installation)\(|\._opforge|\.__\w+__"
    for name, text in SOURCES.items():
        if name.startswith("runtime/") and name != "runtime/internals.py":
            assert not re.search(r"[\w)]\._\w|from torch\S* import _", re.sub(own, "", text)), name


def test_each_public_class_name_has_one_meaning():
    trees = [ast.parse(text) for name, text in SOURCES.items() if name not in SCRIPTS]
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name, count in Counter(names).items() if count > 1 and name[0] != "_"] == []


@pytest.mark.parametrize("script", sorted(SCRIPTS))
def test_a_script_stands_alone(script):
    assert not re.search(r"(?m)^\s*(from opforge|import opforge$)", SOURCES[script])
    # Python puts a script's folder first on its path.
    neighbours = {path.stem for path in (PACKAGE / script).parent.iterdir()}
    assert not neighbours & sys.stdlib_module_names


@pytest.mark.parametrize("name", sorted(IN_THE_TARGET - SCRIPTS))
def test_what_runs_in_the_target_needs_only_the_oldest_pythons_library(name):
    tree = ast.parse(SOURCES[name], feature_version=(3, 9))
    modules = [n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)]
    modules += [a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names]
    for module in modules:
        is_ours = f"{module.removeprefix('opforge.').replace('.', '/')}/".startswith(PORTABLE)
        assert is_ours or module == "opforge" or module.partition(".")[0] in sys.stdlib_module_names


def test_the_tools_dependencies_agree_with_its_pins():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    listed = {*project["dependencies"], *project["optional-dependencies"]["proto"]}
    assert {f"{name}>={version}" for name, version in defaults.table("build").items()} <= listed


COMMANDS = (
    *("rebuild", "wheel", "smoke", "test", "audit", "release", "publish"),
    *("install", "snapshot", "info", "clean", "init", "migrate", "doctor"),
)
ON_WINDOWS = """
import os, sys
import argparse, shutil, subprocess, tomllib  # these would look for Windows' own modules
sys.platform, sys.modules["fcntl"] = "win32", None
del os.uname, os.sched_getaffinity
"""


def on_windows(code, expect):
    script, tool = ON_WINDOWS + code, PACKAGE.parent
    return run(sys.executable, "-c", script, expect=expect, cwd="/", PYTHONPATH=tool).output


@pytest.mark.parametrize(
    "code",
    [
        *(
            f"from opforge.cli import main; sys.exit(main([{command!r}, 'x']))"
            for command in COMMANDS
        ),
        *(
            f"from opforge.backend import *; {hook}('x')"
            for hook in (
                "build_sdist",
                "build_wheel",
                "build_editable",
                "get_requires_for_build_wheel",
            )
        ),
    ],
)
def test_another_host_gets_a_sentence(code):
    assert on_windows(code, 2).startswith("error: opforge runs only on Linux, and this is Windows")


def test_help_works_on_another_host():
    assert "rebuild" in on_windows("from opforge.cli import main; main(['--help'])", 0)
