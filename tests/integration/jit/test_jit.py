import os
import signal
import subprocess
import time

import pytest

from harness import need
from opforge.compile.programs import OWNER

ANSWER = """
module = jit.load("answer", "answer.cpp", verbose=True)
print("answer", module.answer())
"""
MODULE = """
#include <torch/extension.h>
#include "value.h"
inline int& kept() { static int value = VALUE; return value; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("answer", [] { return kept(); }); }
"""
NEEDS_ATEN = "int64_t bytes(at::Tensor x) { return x.storage().nbytes(); }"


@pytest.fixture
def answer(program):
    (program.folder / "answer.cpp").write_text(MODULE)
    (program.folder / "value.h").write_text("#define VALUE 1\n")
    return program


def test_an_edit_gives_new_code_and_the_earlier_module_stays(answer):
    said = answer.run("""
        import os
        modules = []
        for value in (1, 2, 1, 1):
            with open("value.h", "w") as file:
                file.write(f"#define VALUE {value}\\n")
            os.utime("value.h", (1, 1))
            modules.append(jit.load("answer", ["answer.cpp"], verbose=True))
        print([module.answer() for module in modules], modules[2] is modules[3])
    """).stdout
    assert said.endswith("[1, 2, 1, 1] True\n")
    assert said.startswith("Building answer on the stable ABI\n")
    assert answer.run(ANSWER).stdout == "answer is up to date, on the stable ABI\nanswer 1\n"


def test_inline_sources_warnings_errors_and_operators(program):
    said = program.run('''
        import warnings
        from torch.utils import cpp_extension
        torchs = cpp_extension.load_inline
        jit.enable(), jit.enable()
        source = """
        at::Tensor f(at::Tensor x) {
          TORCH_WARN("careful");
          TORCH_CHECK_INDEX(x.dim() == 1, "no vector");
          return x * FACTOR;
        }
        TORCH_LIBRARY(inlined, m) { m.def("f", f); }
        """
        for factor in (2, 3):
            module = cpp_extension.load_inline(
                "inlined", source, functions={"f": "Scales."}, extra_cflags=[f"-D FACTOR={factor}"]
            )
            with warnings.catch_warnings(record=True) as seen:
                warnings.simplefilter("always")
                print(module.f(torch.ones(1)).item(), torch.ops.inlined.f(torch.ones(1)).item())
        print([str(item.message).split(" (")[0] for item in seen], "Scales." in module.f.__doc__)
        try:
            module.f(torch.ones(1, 1))
        except IndexError as error:
            print(error)
        jit.disable()
        print(cpp_extension.load_inline is torchs)
    ''').stdout
    assert said == "2.0 2.0\n3.0 3.0\n['careful'] True\nno vector\nTrue\n"


def test_an_error_points_into_the_script(program):
    script = '''
        source = """
        int f() {
          return mistake;
        }"""
        jit.load_inline("wrong", ["int g();", source], functions="f")
    '''
    said = program.run(script, expect=1, USE_STABLE_ABI=1).stderr
    lines = (program.folder / "script.py").read_text().splitlines()
    assert "RuntimeError: Error building extension 'wrong'" in said
    assert f"script.py:{lines.index('  return mistake;') + 1}:" in said.partition("'wrong'")[2]


@pytest.mark.slow
def test_code_that_needs_aten_gets_it_and_that_is_remembered(program):
    script = """
        source = sys.argv[0] and {!r}
        module = jit.load_inline("large", source, functions=["bytes"], verbose=True)
        print(module.bytes(torch.ones(3)))
    """
    first = program.run(script.format(NEEDS_ATEN)).stdout
    assert "on ATen's headers, since" in first
    assert "the stable ABI lacks Tensor::storage" in first
    assert first.endswith("12\n")
    second = program.run(script.format(NEEDS_ATEN.replace("return", "return 2 *"))).stdout
    assert second.startswith("Building large on ATen's headers\n")
    assert second.endswith("24\n")
    forced = program.run(script.format(NEEDS_ATEN), expect=1, USE_STABLE_ABI=1)
    assert "the stable ABI lacks Tensor::storage" in forced.stderr


@pytest.mark.slow
def test_operators_that_aten_cannot_replace_raise(program):
    said = program.run(
        """
        for number in "12":
            source = "#include <torch/library.h>\\n"
            source += f"int64_t f() {{ return {number}; }}"
            source += 'TORCH_LIBRARY(twice, m) { m.def("f", f); }'
            jit.load_inline("twice", source, is_python_module=False, no_implicit_headers=True)
            print(torch.ops.twice.f())
        """,
        expect=1,
        USE_STABLE_ABI=0,
    )
    assert said.stdout == "1\n"
    assert "RuntimeError: twice has already defined its operators" in said.stderr


@pytest.mark.slow
def test_ranks_that_start_at_once_compile_once(answer):
    options = {"cwd": answer.folder, "env": os.environ | answer.variables, "text": True}
    command = answer.command(ANSWER)
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, **options) for _ in range(8)]
    outputs = [rank.communicate()[0] for rank in ranks]
    assert all(text.endswith("answer 1\n") for text in outputs)
    assert sum("Building answer" in text for text in outputs) == 1


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_nothing_in_the_way(answer, ending):
    folder = answer.folder
    (folder / "c++").write_text(
        f'#!/bin/sh\ncase "$*" in *answer.cpp*) [ -e {folder}/go ] || '
        f'{{ echo $$ > {folder}/pid; exec sleep 600; }};; esac\nexec c++ "$@"\n'
    )
    (folder / "c++").chmod(0o755)
    answer.variables["CXX"] = str(folder / "c++")
    child = subprocess.Popen(answer.command(ANSWER), cwd=folder, env=os.environ | answer.variables)
    while not ((folder / "pid").exists() and (pid := (folder / "pid").read_text().strip())):
        assert child.poll() is None
        time.sleep(0.05)
    child.send_signal(ending)
    assert child.wait() == -ending

    def is_running():
        try:
            with open(f"/proc/{pid}/environ", "rb") as file:
                return OWNER.encode() in file.read()
        except OSError:
            return False

    assert is_running() == (ending == signal.SIGKILL)
    (folder / "go").touch()
    assert answer.run(ANSWER).stdout.endswith("answer 1\n")
    assert not is_running()


@pytest.mark.slow
def test_a_home_that_cannot_be_written(answer):
    del answer.variables["TORCH_EXTENSIONS_DIR"]
    variables = {
        "XDG_CACHE_HOME": "/dev/null/home",
        "HOME": "/dev/null/home",
        "TMPDIR": answer.folder,
    }
    assert answer.run(ANSWER, **variables).stdout.endswith("answer 1\n")
    assert "is up to date" in answer.run(ANSWER, **variables).stdout


def test_what_only_torch_can_do_goes_to_torch(program):
    said = program.run("""
        from torch.utils import cpp_extension
        cpp_extension.load = lambda **given: print(given)
        jit.enable()
        cpp_extension.load("a", ["a.cpp"], is_python_module=False, is_standalone=True)
        cpp_extension.load("b", ["b.cpp"], ["$(flags)"])
    """).stdout
    assert said.splitlines() == [
        "{'name': 'a', 'sources': ['a.cpp'], 'is_python_module': False, 'is_standalone': True}",
        "{'name': 'b', 'sources': ['b.cpp'], 'extra_cflags': ['$(flags)']}",
    ]


@pytest.mark.slow
def test_cuda_sources_build_with_no_gpu(program, cuda_python):
    need("nvcc")
    program.python = cuda_python
    said = program.run(
        '''
        kernel = """
        #include <c10/cuda/CUDAStream.h>
        __global__ void fill(float* x) { x[threadIdx.x] = 1; }
        void run(at::Tensor x) {
          TORCH_CHECK(x.is_cuda(), "not on a GPU");
          fill<<<1, x.numel(), 0, c10::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>());
        }"""
        module = jit.load_inline("fill", "void run(at::Tensor);", kernel, None, "run", verbose=True)
        module.run(torch.ones(1))
    ''',
        expect=1,
    )
    assert "on the stable ABI" in said.stdout
    assert said.stderr.endswith("RuntimeError: not on a GPU\n")


@pytest.mark.long
def test_an_edit_takes_away_only_the_operators_that_it_replaces(program):
    said = program.run(
        """
        import pickle, types
        def load(space, body, **more):
            source = f"int64_t absent(); int64_t f(std::string s) {{ return {body}; }}"
            source += f'TORCH_LIBRARY({space}, m) {{ m.def("f", f); }}'
            return jit.load_inline("one_name", source, functions="f", build_directory=".")
        module = load("first_space", "s.size()")
        print(module.f(b"\\xff\\0"), pickle.loads(pickle.dumps(module.f)) is module.f)
        load("other_space", 2)
        print(torch.ops.first_space.f("a"), torch.ops.other_space.f(""))
        try:
            load("other_space", "absent()")
        except ImportError:
            load("other_space", 2)
            print(torch.ops.other_space.f(""))
    """,
        USE_STABLE_ABI=1,
    )
    assert said.stdout == "2 True\n1 2\n2\n"


@pytest.mark.long
def test_what_refers_to_an_operator_outlives_an_edit(program):
    result = program.run(
        """
        def load(schema, body, name="held"):
            source = f"int64_t absent(); int64_t f(int64_t a) {{ return {body}; }}"
            source += 'TORCH_LIBRARY_IMPL(held, CompositeExplicitAutograd, m) {'
            source += f' m.impl("{schema[0]}", f); }}'
            source += f'TORCH_LIBRARY_FRAGMENT(held, m) {{ m.def("{schema}"); }}'
            try:
                jit.load_inline(name, source, is_python_module=False)
            except (OSError, RuntimeError):
                print("refused", end=" ")
        load("f(int a) -> int", 1)
        packet, overload = torch.ops.held.f, torch.ops.held.f.default
        load("f(int a) -> int", 2)
        load("g(int a) -> int", 3)
        load("f(int a) -> int", "absent()")
        load("f(int a) -> int", 4, name="another")
        print(packet(0), overload(0), torch.ops.held.g(0))
        load("f(int a=5) -> int", "a")
        print(torch.ops.held.f())
        for old in (packet, overload):
            try:
                old(0)
            except RuntimeError as error:
                print(error)
    """,
        USE_STABLE_ABI=1,
    )
    advice = "held::f has changed; take it from torch.ops.held.f again\n"
    assert result.stdout == "refused refused 2 2 3\n5\n" + 2 * advice
    assert "Overriding" not in result.stderr


@pytest.mark.long
def test_a_modules_name_neither_hides_a_module_nor_keeps_old_code(program):
    said = program.run("""
        import json
        for name, value in (("json", 1), ("fresh", 1), ("fresh", 2)):
            jit.load_inline(name, f"int f() {{ return {value}; }}", functions="f")
        print(sys.modules["json"] is json, __import__("fresh").f())
        for is_module in (False, True, False):
            made = jit.load_inline("both", "int f() { return 1; }", functions="f",
                                   is_python_module=is_module)
            print(type(made).__name__)
    """).stdout
    assert said == "True 2\nstr\nmodule\nstr\n"


@pytest.mark.slow
def test_only_a_misfit_moves_a_name_and_its_operators_to_aten(program):
    said = program.run("""
        for body in ("1", "absent()", "2", "x.storage().nbytes()"):
            source = f"int absent(); int64_t f(at::Tensor x) {{ return {body}; }}"
            source += 'TORCH_LIBRARY(moved, m) { m.def("f", f); }'
            try:
                jit.load_inline("moved", source, is_python_module=False)
            except OSError:
                print("refused")
            print(torch.ops.moved.f(torch.ones(1)))
    """).stdout
    assert said.split() == ["1", "refused", "1", "2", "4"]
