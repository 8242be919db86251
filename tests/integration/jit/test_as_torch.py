"""Other people's uses of torch's functions give the same through ours."""

import json
import re

import pytest

from harness import make_environment, run
from real_projects import own_build_variables, pip

pytestmark = pytest.mark.slow

# Each compiles when it is imported.
PACKAGES = {
    "qtorch==0.3.0": """
        from qtorch.quant import float_quantize
        result = float_quantize(torch.tensor([0.3, 1.7]), exp=5, man=2, rounding="nearest")
        assert result.tolist() == [0.3125, 1.75]
    """,
    "sru==2.6.0": """
        import sru
        layer, x = sru.SRU(4, 3).eval(), torch.randn(5, 2, 4)
        with torch.no_grad():
            compiled = layer(x)[0]
        assert torch.ops.sru_cpu.cpu_forward
        torch.testing.assert_close(compiled, layer(x)[0])
    """,
    "torchac==0.9.3": """
        import torchac
        cdf, symbols = torch.linspace(0, 1, 5).repeat(9, 1), torch.arange(9).short() % 4
        data = torchac.encode_float_cdf(cdf, symbols)
        assert torchac.decode_float_cdf(cdf, data).equal(symbols)
    """,
}
USES = '''
    import json, os, warnings
    if sys.argv[1:]:
        jit.enable()
    from torch.utils.cpp_extension import load, load_inline

    def outcome(function, *arguments):
        try:
            with warnings.catch_warnings(record=True) as seen:
                warnings.simplefilter("always")
                result = function(*arguments)
            return [str(result), *(str(item.message).split(" (")[0] for item in seen)]
        except Exception as error:
            return [type(error).__name__, str(error).splitlines()[0]]

    os.makedirs("include", exist_ok=True), os.makedirs("out", exist_ok=True)
    with open("include/cell.h", "w") as file:
        file.write("inline at::Tensor gate(at::Tensor z) { return (1 - z.sigmoid()) * z.tanh(); }")
    with open("cell.cpp", "w") as file:
        file.write("""#include <torch/extension.h>
        #include <cell.h>
        struct Doubler {
          explicit Doubler(int size) : x(torch::ones({size}, torch::requires_grad())) {}
          at::Tensor twice() { return x * 2; }
          at::Tensor x;
        };
        TORCH_LIBRARY(cell, m) { m.def("gate", gate); }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
          m.attr("word") = WORD;
          py::class_<Doubler>(m, "Doubler").def(py::init<int>()).def("twice", &Doubler::twice);
        }""")
    cell = load(
        "cell", "cell.cpp", ['-DWORD=\\\\"w\\\\"', " -O0 -g0"], extra_include_paths=["include"],
        build_directory="out",
    )
    inline = load_inline(
        "inline_cell",
        [
            "std::vector<at::Tensor> step(at::Tensor x, std::optional<at::Tensor> w) {"
            '  if (!w) TORCH_WARN("no weight for ", x.type());'
            "  return torch::addmm(x, x, w.value_or(x)).chunk(2, 1); }",
            'void fail(int kind) { TORCH_CHECK_TYPE(kind, kind); throw std::out_of_range("far"); }',
        ],
        functions=["step", "fail"],
    )
    x = torch.eye(2, requires_grad=True)
    print(json.dumps([
        [cell.__name__, inline.__name__, cell.word, os.path.exists("out/cell.so")],
        *(outcome(inline.step, x, w) for w in (None, x, torch.ones(3), "text")),
        *(outcome(inline.fail, kind) for kind in (0, 1)),
        outcome(cell.Doubler(2).twice), outcome(torch.ops.cell.gate, x),
    ]))
'''


def test_the_usual_uses_agree_with_torch(program):
    variables = program.variables | own_build_variables()
    theirs, ours = (
        run(*program.command(USES), *more, cwd=program.folder, **variables) for more in ([], [1])
    )
    assert json.loads(ours.stdout) == json.loads(theirs.stdout)
    assert not [*program.folder.glob("extensions/opforge/*/needs-aten")]


@pytest.mark.parametrize("requirement", PACKAGES)
def test_a_package_that_compiles_on_import(program, requirement, torch_python):
    program.python = make_environment(program.folder / "env", torch_python)
    run(*pip(program.python), "install", "--no-deps", requirement)
    program.run(f"\n        jit.enable(){PACKAGES[requirement]}")
    assert [*program.folder.glob("extensions/opforge/*/libraries/*/*.so")]
    print(requirement, [file.read_text() for file in program.folder.rglob("needs-aten")])


NOTEBOOK = """
import sys
from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel()

def show(message):
    content = message["content"]
    print(content.get("evalue") or content.get("data", {}).get("text/plain", ""))

for cell in sys.argv[1:]:
    client.execute_interactive(cell, output_hook=show)
manager.shutdown_kernel(now=True)
"""


def test_in_a_jupyter_kernel(program, torch_python):
    python = make_environment(program.folder / "env", torch_python)
    run(*pip(python), "install", "ipykernel", "pyyaml", "packaging")
    source = 'import opforge.jit\nsource = """\nint f() {{\n  return {};\n}}"""'
    call = "opforge.jit.load_inline('cell', source, functions='f').f()"
    cells = [cell for value in (1001, "slip", 1002) for cell in (source.format(value), call)]
    variables = program.variables | {"USE_STABLE_ABI": 1, "IPYTHONDIR": program.folder}
    said = run(python, "-c", NOTEBOOK, *cells, cwd=program.folder, **variables).stdout
    assert [line for line in said.splitlines() if line.isdecimal()] == ["1001", "1002"]
    assert re.search(r"Cell In\[3\]:4:\d+: error: .slip", said), said
