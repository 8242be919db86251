"""ops.yaml through the real compiler and dispatcher: the generated code, and the contract."""

import itertools
import json
import os
import re
import shutil
import textwrap

import pytest

from compatibility.stored import torch_folder
from harness import CMAKE, Project, context, opforge, run
from opforge.base.errors import BuildError, ConfigError
from opforge.codegen.operators import python, schema, spec
from opforge.verify.contract import rules

pytestmark = pytest.mark.long

PACKAGE = "operators_demo"
INIT = f"src/{PACKAGE}/__init__.py"


@pytest.fixture(scope="module")
def stable(copy_project):
    project = copy_project("operators")
    project.rebuild(USE_CUDA=0)
    return project


@pytest.fixture(scope="module")
def aten(copy_project):
    project = copy_project("operators")
    project.configure(abi="aten")
    project.rebuild(USE_CUDA=0)
    return project


@pytest.fixture(scope="module", params=["stable", pytest.param("aten", marks=pytest.mark.slow)])
def seen(request):
    project = request.getfixturevalue(request.param)
    script = project.root / "calls.py"
    return json.loads(run(project.python, script, PYTHONPATH=project.root / "src").stdout)


@pytest.fixture
def installed(stable, own_target, tmp_path):
    """A copy of the built project that can be edited, and that its own target imports."""
    root = shutil.copytree(stable.root, tmp_path / "copy", ignore=shutil.ignore_patterns("build"))
    site_packages = next(own_target.parents[1].glob("lib/python*/site-packages"))
    (site_packages / "project.pth").write_text(str(root / "src"))
    return Project(root, own_target)


def append(project, name, text):
    project.write(name, (project.root / name).read_text() + textwrap.dedent(text))


def contract_failure(project):
    with pytest.raises(BuildError) as caught:
        rules.check(project.python, PACKAGE, context())
    return caught.value


def test_native_and_composite_operators_run(seen):
    assert seen["scaled"] == [[2, 4], [0.5, 1], [4, 8]]
    assert seen["filled"] == [3, 3]


def test_python_and_cpp_callers_pass_the_same_values(seen):
    assert seen["defaults"] == ["-3|1|a, (b) ??)|7;7;|0.5;1;||1;0;|none|none"] * 2
    assert seen["values"] == ["1|0|é|2;3;||4;5;|0;1;|9;|note"] * 2
    assert seen["enums"] == [[True] * 4, [False] * 4]


def test_optional_and_list_results_come_back(seen):
    x, filled = [1, 2], [3, 3]
    assert seen["picked"] == [[None, 2, [x, filled]], [filled, 1, [x]]]
    assert seen["swapped"] == [[None, x], [filled, x]]


def test_errors_reach_python(seen):
    assert re.search("list of 2 bools, got 1|array of size 2", seen["short mask"])
    reason = "scale takes float32" if seen["keeps error text"] else "demo::scale failed"
    assert reason in seen["nested error"]


def test_calls_leak_nothing(seen):
    if seen["leaked bytes"] is None:
        pytest.skip("needs mallinfo2, from glibc 2.33")
    assert seen["leaked bytes"] < 16  # a call; the smallest block that malloc gives is 32


def test_a_cpp_caller_that_was_compiled_with_another_schema_is_refused(installed, tmp_path):
    installed.edit(
        f"src/{PACKAGE}/include/{PACKAGE}/ops.h",
        'require_schema("scale(',
        'require_schema("scale(int old, ',
    )
    (tmp_path / "main.cpp").write_text(f"""
        #include <{PACKAGE}/ops.h>
        #include <torch/csrc/stable/ops.h>
        #include <cstdio>
        int main() {{
          const auto input = torch::stable::empty({{1}});
          demo::ops::fill_(input, 1);
          std::puts("filled");
          try {{
            demo::ops::scale(input);
          }} catch (const std::runtime_error& error) {{
            std::puts(error.what());
          }}
        }}
    """)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.19)
        project(caller CXX)
        find_package({PACKAGE} CONFIG REQUIRED)
        add_executable(caller main.cpp)
        target_link_libraries(caller PRIVATE {PACKAGE}::{PACKAGE})
    """)
    prefixes = f"-DCMAKE_PREFIX_PATH={installed.root / 'src'};{torch_folder(installed.python)}"
    run(CMAKE, "-S.", "-Bbuild", prefixes, cwd=tmp_path)
    run(CMAKE, "--build", "build", cwd=tmp_path)
    filled, problem, fix = run(tmp_path / "build/caller").stdout.splitlines()
    assert filled == "filled"
    assert problem.startswith("the loaded library no longer has demo::scale(")
    assert "recompile" in fix


def test_a_kernel_that_nobody_wrote_fails_the_build_by_name(copy_project):
    project = copy_project("operators")
    project.edit("ops.yaml", "cpu::fill", "cpu::unwritten")
    project.write("csrc/kernels.cpp", "")
    assert "demo::cpu::unwritten" in project.rebuild(expect=1, USE_CUDA=0).output


def test_the_lines_that_the_contract_offers_satisfy_it(installed, capsys):
    missing = contract_failure(installed).details
    assert [text.partition("\n")[0] for text in missing] == [
        "demo::scale is native and has no fake kernel",
        "demo::scale is native and has no vmap rule",
    ]
    for text in missing:
        append(installed, INIT, re.search(r"^ +@torch.*\n(?:    .*\n)+", text, re.MULTILINE)[0])
    rules.check(installed.python, PACKAGE, context())
    assert "holds for 9 operators" in capsys.readouterr().out
    script = f"""
        import torch, {PACKAGE}
        torch._C._functorch._set_vmap_fallback_enabled(False)
        x, twice = torch.randn(2, 3), torch.ops.demo.scale.twice
        print(torch.vmap(twice, 1)(x).equal(4 * x.T), *twice(x.to("meta")).shape)
        assert twice(x.to("meta").T).is_contiguous()
    """
    assert installed.evaluate(textwrap.dedent(script)).startswith("True 2 3")


def test_the_contract_lists_every_planted_fault(installed):
    # A library that is older than its declarations has dropped registrations and other schemas.
    installed.edit("ops.yaml", "float factor=2", "float gain=2")
    installed.edit("ops.yaml", "{composite: describe}", "{CPU: describe}")
    installed.edit("ops.yaml", "    exceptions: {batched-decomposition: only called eagerly}\n", "")
    absent = "  - schema: absent() -> ()\n    dispatch: {composite: f}\n"
    installed.edit("ops.yaml", "operators:\n", f"operators:\n{absent}")
    declarations = python.declarations(spec.load(installed.root / "ops.yaml"))
    installed.write(f"src/{PACKAGE}/_ops.json", declarations)
    append(
        installed,
        INIT,
        """
        print("importing may print")
        library = torch.library.Library("demo", "FRAGMENT")
        library.define("stray(Tensor x) -> Tensor")
        library.impl("misspelt", print, "CPU")
        library.impl("fill_", print, "CUDA")
        library.impl("pick", print, "FuncTorchBatchedDecomposition")
        torch.library.register_vmap("demo::scale.twice", print)
        torch.library.register_fake("demo::echo", print)
        """,
    )
    assert [text.partition("\n")[0] for text in contract_failure(installed).details] == [
        "demo::absent is declared but does not exist",
        "demo::scale has another schema",
        "demo::scale is native and has no fake kernel",
        "demo::scale is native and has no vmap rule",
        "demo::scale.twice is composite and has a vmap rule",
        "demo::fill_ has a CUDA kernel that is not declared",
        "demo::describe.from_cpp lacks its declared CPU kernel",
        "demo::describe.from_cpp has a composite kernel that is not declared",
        "demo::describe.from_cpp is native and has no fake kernel",
        "demo::describe.from_cpp is native and has no vmap rule",
        "demo::describe.from_cpp is native and has a batched decomposition",
        "demo::echo is native and has a fake kernel, so its exception is out of date",
        "demo::pick is native and has a batched decomposition",
        "demo::pair.swapped is composite and has no batched decomposition",
        "demo::misspelt is registered but not declared",
        "demo::stray is registered but not declared",
    ]


def test_cuda_kernels_are_expected_only_of_a_cuda_build(installed):
    observed = rules.observe(installed.python, PACKAGE, os.environ)
    without = rules.violations(observed)
    with_cuda = observed | {"flags": {"USE_CUDA": True}, "torch_built_with": ["cuda"]}
    added = [item for item in rules.violations(with_cuda) if item not in without]
    assert [item.problem for item in added] == ["demo::scale lacks its declared CUDA kernel"]


def test_snapshot_and_smoke_refuse_a_changed_schema(copy_project):
    project = copy_project("operators")
    assert "wrote 9 schemas" in project.opforge("snapshot").output
    wheel = project.wheel(USE_CUDA=0)
    project.edit("ops.yaml", "float factor=2", "int factor=2")
    for command in (["snapshot"], ["smoke", wheel]):
        output = opforge(*command, cwd=project.root, expect=1).output
        assert "'factor' changed from float to int" in output


def accepted_schemas():
    shapes = ["", "?", "[]", "[2]", "[]?", "[2]?", "?[]", "?[]?", "!", "(a)", "(a!)?", "(a!)[]"]
    defaults = ["None", "-3", "2.5e20", "1e-5", "True", "'a'", "[]", "[-1, 2]", "[True, False]"]
    defaults += ["float", "long", "strided", "contiguous_format"]
    for base, shape in itertools.product(schema.TYPES, shapes):
        kind = base + shape
        texts = [f"f({kind} x={default}) -> ()" for default in defaults]
        for text in [*texts, f"f({kind} x) -> {kind}", f"f.o(*, {kind} x) -> ({kind} y, int)"]:
            try:
                yield str(schema.parse(text))
            except ConfigError:
                continue


def test_torch_reads_every_schema_that_the_parser_accepts(target, tmp_path):
    accepted = list(accepted_schemas())
    (tmp_path / "schemas").write_text("\n".join(accepted))
    script = "import torch; print(len([torch._C.parse_schema(line) for line in open('schemas')]))"
    assert int(run(target, "-c", script, cwd=tmp_path).stdout) == len(accepted) > 150
