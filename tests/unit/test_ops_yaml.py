import ast
import codecs
from pathlib import Path

import pytest

from opforge.base.errors import ConfigError
from opforge.codegen.operators import generate, spec
from opforge.plan.abi import BY_NAME

HEAD = "version: 1\nnamespace: demo\noperators:\n"
SCALE = "- schema: scale(Tensor x) -> Tensor\n"
GOOD = f"{HEAD}{SCALE}  dispatch: {{CPU: cpu::scale}}\n"
EXAMPLE = Path(__file__).parents[1] / "projects/operators/ops.yaml"


@pytest.fixture
def load(tmp_path):
    def load(content, abi=None):
        path = tmp_path / "ops.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return spec.load(path, BY_NAME.get(abi))

    return load


def operator(schema, dispatch="{composite: f}"):
    return f"- schema: {schema}\n  dispatch: {dispatch}\n"


def with_backward(text, schema="f(Tensor x, Tensor y, int n) -> (Tensor, Tensor)"):
    return f"{HEAD}{operator(schema, '{CPU: f}')}  backward: {text}\n"


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)
ALIAS_TOWER = "a0: &a0 x\n" + "".join(
    f"a{n + 1}: &a{n + 1} {'{<<: ' * 20}*a{n}{'}' * 20}\n" for n in range(60)
)
MISTAKES = {
    "empty": ("", "declares nothing"),
    "syntax": (f"{GOOD}  doc: a: b\n", "line 6: not valid YAML"),
    "tab": (GOOD.replace("  dispatch", "\tdispatch"), "'\\tdispatch"),
    "pasted space": (GOOD.replace("version: ", "version:\xa0"), "no-break spaces"),
    "control character": (f"{GOOD}\0", "not valid YAML"),
    "impossible date": (f"{GOOD}  doc: 2030-13-01\n", "not valid YAML"),
    "python tag": (f"{GOOD}  doc: !!python/name:len\n", "not valid YAML"),
    "newer format": ("version: 2\nnew: 1\n", "format version 2, and this opforge reads version 1"),
    "no version": (GOOD.replace("version: 1\n", ""), "lacks the key 'version'"),
    "top key": (GOOD.replace("operators", "operator"), "did you mean 'operators'"),
    "operator key": (GOOD.replace("dispatch", "dispach"), "'dispach' in operator scale"),
    "repeated key": (f"{GOOD}  dispatch: {{}}\n", "line 6: the key 'dispatch' appears twice"),
    "namespace": (GOOD.replace("demo", "my-ops"), "'my-ops' cannot be the namespace"),
    "torch's namespace": (GOOD.replace("demo", "aten"), "'aten' cannot be the namespace"),
    "bare schema": (f"{HEAD}- f() -> ()\n", "operators[0] must be a table"),
    "schema": (GOOD.replace("Tensor x", "Tenser x"), "operator scale: unknown type 'Tenser'"),
    "backend": (GOOD.replace("CPU", "CUDAA"), "did you mean 'CUDA'"),
    "backend's case": (GOOD.replace("CPU", "cpu"), "did you mean 'CPU'"),
    "kernel": (GOOD.replace("cpu::scale", "'f(); g'"), "not the name of a C++ function"),
    "kernel among callers": (GOOD.replace("cpu::", "ops::"), "holds generated code"),
    "no kernel": (f"{HEAD}{SCALE}  dispatch: {{}}\n", "either backends or one composite"),
    "both kinds": (GOOD.replace("{CPU", "{composite: f, CPU"), "either backends or one composite"),
    "two composites in Python": (
        HEAD + operator("f() -> ()", "{composite: 'a:f', fallback: 'a:g'}"),
        "either backends or one composite",
    ),
    "no tensor": (HEAD + operator("f(int n) -> Tensor", "{CPU: f}"), "there is none"),
    "twice": (HEAD + operator("f() -> ()") * 2, "operator f: it is declared twice"),
    "same identifier": (HEAD + operator("f.a() -> ()") + operator("f_a() -> ()"), "both 'f_a'"),
    "exception": (f"{GOOD}  exceptions: {{vmpa: why}}\n", "did you mean 'vmap'"),
    "no reason": (f"{GOOD}  exceptions: {{vmap: ' '}}\n", "has no reason"),
    "python kernel": (GOOD.replace("cpu::scale", "pkg.scale"), "write MODULE:FUNCTION"),
    "fallback in C++": (GOOD.replace("CPU", "fallback"), "is not a Python function"),
    "fake's model": (f"{GOOD}  fake: {{like: y}}\n", "'like' names 'y'"),
    "fake's count": (f"{GOOD}  fake: {{like: [x, x]}}\n", "2 arguments for 1 results"),
    "fake number": (f"{GOOD}  fake: {{like: x}}\n".replace("-> Tensor", "-> int"), "register_fake"),
    "fake view": (f"{GOOD}  fake: {{like: x}}\n".replace("Tensor", "Tensor(a)"), "is an alias"),
    "fake and none": (f"{GOOD}  fake: {{like: x}}\n  exceptions: {{fake: no way}}", "is both"),
    "composite's backward": (f"{HEAD}{operator('f() -> ()')}  backward: none", "needs no"),
    "backward's word": (with_backward("f_backward"), "write none or manual"),
    "forgotten argument": (with_backward("{x: grad}"), "write 'y: none'"),
    "repeated argument": (with_backward("{x: grad, 'x, y': grad}"), "must name 'x' once"),
    "gradient of a number": (with_backward("{n: grad}"), "not a tensor argument"),
    "unquoted formula": (with_backward("{x: f(grad, n), y: none}"), "put a formula in quotes"),
    "formula's syntax": (with_backward("{x: grad +, y: none}"), "not a Python expression"),
    "formula yields": (with_backward("{x: yield grad, y: none}"), "not a Python expression"),
    "deep formula": (with_backward(f"{{x: '{'~' * 8000}grad', y: none}}"), "not a Python expr"),
    "formula's name": (with_backward("{x: grad * input, y: none}"), "unknown name 'input'"),
    "no gradient": (with_backward("{x: y, y: none}"), "does not use 'grad'"),
    "third result": (with_backward("{x: 'grad[2]', y: none}"), "there are 2 results"),
    "mutation": (with_backward("{x: grad}", "f(Tensor(a!) x) -> Tensor"), "cannot have formulas"),
    "no expiry": (f"{GOOD}allowed-breaks: [{{operator: f, reason: r}}]", "lacks the key 'until'"),
    "quoted date": (
        f"{GOOD}allowed-breaks: [{{operator: f, until: '2030-01-01', reason: r}}]",
        "fix: write it as a date such as 2027-03-01 (without quotes)",
    ),
    "too large": ("#" * 3_000_000, "larger than the limit"),
    "too deep": ("- " * 500_000, "nests deeper than the limit"),
    "alias bomb": (ALIAS_BOMB, "with aliases expanded"),
    "deep through aliases": (ALIAS_TOWER, "nests deeper than the limit"),
    "long number": ("version: 0b" + "1" * 20_000, "line 1 holds a number longer than the limit"),
    "base 60": ("version: !!float '1" + ":0" * 500_000 + "'", "number longer than the limit"),
    "directives": ("%TAG !a! b\n" * 101 + f"---\n{GOOD}", "limit of 100 %TAG directives"),
    "long tag": (f"%TAG ! {'a' * 300}\n---\n!b c", "longer than the limit of 255"),
    "alias cycle": ("a: &a [*a]", "with aliases expanded"),
    "huge schema": (HEAD + operator("f(" + ") -> (" * 100_000), "longer than the limit"),
}


@pytest.mark.parametrize(("content", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_names_the_file_the_cause_and_a_fix(load, content, message):
    with pytest.raises(ConfigError) as caught:
        load(content)
    assert message in str(caught.value)
    assert "ops.yaml" in caught.value.message
    assert caught.value.fix


def test_a_type_is_refused_only_by_the_abi_that_lacks_it(load):
    content = HEAD + operator("f(Scalar alpha) -> ()")
    assert len(load(content, "aten").operators) == 1
    with pytest.raises(ConfigError, match="operator f: the stable ABI cannot carry 'Scalar alpha'"):
        load(content, "stable")


def test_a_formula_reads_only_the_names_that_it_does_not_bind(load):
    (loaded,) = load(
        with_backward("{x: 'sum(grad[1] * y * n for y in y for n in y)', y: none}")
    ).operators
    assert set(loaded.backward.formulas[0].names) == {"sum", "grad", "y"}
    assert loaded.backward.results == (1,)


def test_aliases_and_long_text_are_within_the_limits(load):
    shared = f"- &f\n  schema: f() -> ()\n  dispatch: {{composite: f}}\n  doc: '{'1' * 500}'\n"
    first, second = load(f"{HEAD}{shared}- {{<<: *f, schema: g() -> ()}}").operators
    assert first.doc == second.doc == "1" * 500


def test_files_saved_on_windows_read_the_same(load):
    text = EXAMPLE.read_text()
    windows = text.replace("\n", "\r\n")
    assert load(codecs.BOM_UTF8 + windows.encode()) == load(windows.encode("utf-16")) == load(text)


def run_generator(ops_yaml, out):
    generate.main([str(ops_yaml), "pkg", "stable", str(out)])
    return {str(path.relative_to(out)): path for path in out.rglob("*") if path.is_file()}


def test_the_outputs_are_fixed_and_hold_no_path(tmp_path):
    (tmp_path / "none.yaml").write_text(f"{HEAD}  []")
    first, second = run_generator(EXAMPLE, tmp_path / "a"), run_generator(EXAMPLE, tmp_path / "b")
    assert first.keys() == run_generator(tmp_path / "none.yaml", tmp_path / "c").keys()
    for name, path in first.items():
        assert path.read_text() == second[name].read_text()
        assert str(EXAMPLE.parent) not in path.read_text()


def test_only_outputs_that_change_are_written(tmp_path):
    ops_yaml = tmp_path / "ops.yaml"
    ops_yaml.write_text(GOOD)
    before = {name: path.stat() for name, path in run_generator(ops_yaml, tmp_path / "o").items()}
    ops_yaml.write_text(f"{GOOD}  exceptions: {{vmap: not yet}}\n")
    after = run_generator(ops_yaml, tmp_path / "o")
    written = [name for name, path in after.items() if path.stat().st_ino != before[name].st_ino]
    assert written == ["python/_ops.json"]


def test_a_doc_stays_text(load):
    outputs = generate.render(
        load(f'{GOOD}  doc: "a\\n#error \'\'\' \\"\\"\\" \\\\"'), "p", BY_NAME["stable"]
    )
    text = "a #error ''' \"\"\" \\"
    assert f"/// {text} //\n" in outputs["shipped/p/ops.h"]
    stub = ast.parse(outputs["python/_ops.pyi"])
    (call,) = [node for node in ast.walk(stub) if isinstance(node, ast.FunctionDef)]
    assert ast.get_docstring(call) == text
