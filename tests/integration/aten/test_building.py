"""USE_STABLE_ABI=1: what the wheel is, and what a project is told if it does not fit."""

import os

import pytest

from harness import members, need, opforge, run
from opforge import binary

STABLE = {"USE_STABLE_ABI": 1, "USE_CUDA": 0}
USE = """
import torch, small
print(small.twice(x=torch.tensor([1.0, 4.0])[1:]).tolist())
try:
    small.twice(torch.ones(2, 3))
except ValueError as error:
    print(error)
"""
USED = "[8.0]\nexpected a vector, got [2, 3]\n"
DECLARED = """
[project]
name = "small"
version = "1"
[tool.opforge]
packages = ["small"]
abi = "{}"
libraries."small._C" = {{ sources = ["*.cpp"], python-module = true }}
"""


@pytest.fixture
def small(copy_project):
    return copy_project("aten_small")


def output_with(wheel, script, python):
    folder = wheel.parent / "unpacked"
    run(python, "-m", "zipfile", "-e", wheel, folder)
    return run(python, "-c", script, cwd=folder).stdout


def requirements(wheel):
    (text,) = (data for name, data in members(wheel).items() if name.endswith("/METADATA"))
    return [line for line in text.decode().splitlines() if line.startswith("Requires-Dist")]


@pytest.mark.parametrize("settings", ["", pytest.param(DECLARED, marks=pytest.mark.long)])
def test_one_wheel_serves_every_torch_and_python(small, settings):
    flag = "[tool.opforge.flags]\nUSE_STABLE_ABI = true\n"
    small.write("pyproject.toml", settings.format("aten") + flag)
    wheel = small.wheel(USE_CUDA=0)
    assert wheel.name.startswith("small-1-cp311-abi3-")
    assert b"Tag: cp311-abi3-" in members(wheel)["small-1.dist-info/WHEEL"]
    assert requirements(wheel) == ["Requires-Dist: torch>=2.10"]
    others = os.environ.get("OPFORGE_TEST_OTHER_PYTHONS", "").split(os.pathsep)
    for python in filter(None, [small.python, *others]):
        assert output_with(wheel, USE, python) == USED
    library = binary.read(wheel.parent / "unpacked/small/_C.abi3.so")
    needed = binary.read_symbols(library).unversioned_imports
    assert {name for name in needed if not name.startswith(("aoti_torch_", "torch_"))} <= {
        *("_ITM_deregisterTMCloneTable", "_ITM_registerTMCloneTable", "__gmon_start__")
    }
    opforge("audit", wheel)


@pytest.mark.long
def test_the_stable_abi_has_atens_spelling_without_the_flag(small):
    small.write("pyproject.toml", DECLARED.format("stable"))
    small.rebuild(USE_CUDA=0)
    assert "Up to date" in small.rebuild(USE_CUDA=0).output
    assert run(small.python, "-c", USE, cwd=small.root).stdout == USED


def test_a_wheel_that_pip_would_prefer_is_pointed_out(small):
    assert "pip prefers" not in small.opforge("wheel", **STABLE).output
    (made,) = small.root.glob("wheels/cpu/*.whl")
    (older := made.with_name(made.name.replace("abi3", "cp311"))).touch()
    assert f"pip prefers {older.name}" in small.opforge("wheel", **STABLE).output
    assert older.exists()


def test_a_release_needs_no_pyproject_toml(small):
    active = {"VIRTUAL_ENV": small.python.parents[1], "USE_STABLE_ABI": 1}
    assert small.opforge("release", "--list", **active).stdout == '["cpu"]\n'


def test_timings_leave_out_the_run_of_setup_py_that_waited(small):
    slowest = small.rebuild("--timings", **STABLE).stdout.partition("Slowest steps")[2]
    assert ("compile twice.cpp" in slowest, "run setup.py" in slowest) == (True, False)


@pytest.mark.slow
def test_a_release_has_one_wheel_for_every_torch(small):
    matrix = 'matrix = [{ python = "3.11", torch = "2.13.0+cpu" }]'
    small.write("pyproject.toml", f"[tool.opforge.release]\n{matrix}")
    small.opforge("release", "--builder", "host", timeout=1800, USE_STABLE_ABI=1)
    (wheel,) = small.root.glob("wheels/cpu/**/*.whl")
    assert "-cp311-abi3-" in wheel.name
    assert requirements(wheel) == ["Requires-Dist: torch>=2.10"]
    assert output_with(wheel, USE, small.python) == USED


@pytest.mark.slow
def test_a_module_with_a_class_gets_pybind11_and_one_python(small):
    small.edit(
        "module.cpp",
        'm.def("twice", &twice, py::arg("x"));',
        'm.def("twice", &twice, py::arg("x")); struct Box { at::Tensor x; };'
        'py::class_<Box>(m, "Box").def(py::init<at::Tensor>()).def_readwrite("x", &Box::x);',
    )
    wheel = small.wheel(**STABLE)
    assert "abi3" not in wheel.name
    assert requirements(wheel) == ["Requires-Dist: torch>=2.10"]
    script = f"{USE}x = torch.ones(1); print(small.Box(x).x is x)"
    assert output_with(wheel, script, small.python) == f"{USED}True\n"


def test_all_that_is_missing_is_told_at_once(small):
    lines = ("x.storage();", "at::TensorIterator it;", "torch::from_blob(&x, {1}, [](void*) {});")
    small.edit("twice.cpp", "  return result;", "\n".join(lines))
    small.write(
        "module.cpp",
        "#include <torch/extension.h>\n\n"
        "auto pad(at::Tensor x) { return torch::nn::functional::pad(x, {}); }\n",
    )
    said = small.rebuild(expect=1, **STABLE).output
    for line in (
        "module.cpp:3: error: the stable ABI lacks torch::nn::functional::pad; call the operator",
        "twice.cpp:10: error: the stable ABI lacks Tensor::storage; use data_ptr()",
        "twice.cpp:11: error: the stable ABI lacks at::TensorIterator; loop over",
        "twice.cpp:12: error: the stable ABI lacks from_blob with a deleter; let at::empty",
    ):
        assert line in said
    assert "turn USE_STABLE_ABI off" in said
    assert len(said.splitlines()) < 20


@pytest.mark.slow
def test_a_slip_keeps_the_compilers_own_message(small):
    small.edit("twice.cpp", "empty_like", "emtpy_like")
    said = small.rebuild(expect=1, **STABLE).output
    assert "emtpy_like" in said
    assert "lacks" not in said


@pytest.mark.long
def test_an_object_that_was_built_against_aten_is_refused(small):
    small.write("old.cpp", "namespace c10 { int old(); }\nint use() { return c10::old(); }\n")
    run("c++", "-fPIC", "-c", "old.cpp", cwd=small.root)
    small.edit("setup.py", '"-g0"]', '"-g0"], extra_objects=["old.o"]')
    assert (
        "the stable ABI lacks c10::old; compile every" in small.rebuild(expect=1, **STABLE).output
    )


@pytest.mark.slow
def test_the_flag_can_be_turned_on_and_off_in_place(small):
    for flag in (1, 0, 1):
        small.rebuild(USE_STABLE_ABI=flag, USE_CUDA=0)
        (file,) = small.root.glob("small/*.so")
        assert ("libc10.so" in binary.read(file).needed) == (not flag)
        assert run(small.python, "-c", USE, cwd=small.root).stdout == USED


@pytest.mark.slow
def test_migrate_says_whether_it_fits(small):
    def said():
        return opforge("migrate", small.root, "--python", small.python, "--dry-run").output

    assert "They fit. With USE_STABLE_ABI=1" in said()
    small.edit("twice.cpp", "  return result;", "  x.storage();")
    assert "  twice.cpp:10: error: the stable ABI lacks Tensor::storage" in said()


@pytest.mark.slow
def test_clang_builds_it_too(small):
    need("clang++")
    small.rebuild(CXX="clang++", **STABLE)
    assert run(small.python, "-c", USE, cwd=small.root).stdout == USED


# Python may switch threads in any of its code. This does so at the library's first, and the other
# thread then needs the dynamic loader.
LOADING_BESIDE_A_THREAD = """
import ctypes, faulthandler, glob, sys, threading, torch
def switch(event, details):
    if event == "compile" and details[1] == "<opforge>":
        (other := threading.Thread(target=ctypes.CDLL, args=["libm.so.6"])).start()
        other.join()
        print("switched")
def load():
    torch.ops.load_library(*glob.glob("small/*.so"))
    print(torch.ops.small.one(), sys.getprofile())
faulthandler.dump_traceback_later(60, exit=True)
sys.addaudithook(switch)
"""


@pytest.mark.long
def test_loading_runs_no_python_under_the_loaders_lock(small):
    operator = 'TORCH_LIBRARY(small, m) { m.def("one", [] { return int64_t(1); }); }\n'
    small.edit("module.cpp", "PYBIND11_MODULE", f"{operator}PYBIND11_MODULE")
    small.rebuild(**STABLE)
    others = os.environ.get("OPFORGE_TEST_OTHER_PYTHONS", "").split(os.pathsep)
    for python in filter(None, [small.python, *others]):
        for start in ("load()", "(t := threading.Thread(target=load)).start(); t.join()"):
            said = run(python, "-c", LOADING_BESIDE_A_THREAD + start, cwd=small.root)
            assert said.stdout == "switched\n1 None\n", said.stderr


@pytest.mark.long
def test_an_operator_that_a_macro_or_a_library_names_is_found(small, tmp_path):
    (tmp_path / "probe.h").write_text(
        "template <class T> auto has(T x, int) -> decltype(x.nan_to_num(), char());\n"
        "template <class T> long has(T, long);\n"
    )
    probing = f'#include "{tmp_path}/probe.h"\nstatic_assert(sizeof has(at::Tensor(), 0) == 1);\n'
    small.edit("module.cpp", "PYBIND11_MODULE", f"{probing}PYBIND11_MODULE")
    pasted = "#define ARC(f, x) at::a##f(x)\n  return ARC(cosh, result / 8) + result;"
    small.edit("twice.cpp", "  return result;", pasted)
    small.rebuild(**STABLE)
    assert run(small.python, "-c", USE, cwd=small.root).stdout == USED


SPLIT = """
#include <torch/extension.h>
void bind(py::module& m);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { bind(m); }
"""
COUNTER = """
#include <torch/extension.h>
struct Counter {
  at::Tensor total = at::zeros({1});
  void add() { total = total + 1; }
};
void bind(py::module& m) {
  py::class_<Counter>(m, "Counter").def(py::init()).def("add", &Counter::add)
      .def_readonly("total", &Counter::total);
}
"""


@pytest.mark.long
@pytest.mark.slow
def test_bindings_in_several_files_keep_pythons_threads_apart(small):
    small.write("module.cpp", SPLIT)
    small.write("twice.cpp", COUNTER)
    small.rebuild(**STABLE)
    script = """
import small, concurrent.futures as futures
counter = small.Counter()
[*futures.ThreadPoolExecutor(4).map(lambda _: counter.add(), range(4000))]
print(counter.total.item())
"""
    assert run(small.python, "-c", script, cwd=small.root).stdout == "4000.0\n"
    small.write(
        "module.cpp", f"#include <thread>{SPLIT}void f() {{ std::thread([] {{}}).join(); }}"
    )
    assert "lacks threads of your own" in small.rebuild(expect=1, **STABLE).output


@pytest.mark.slow
def test_a_spelling_that_torch_has_dropped_is_told_of_the_flag(small):
    old = 'void f(at::Tensor x) { AT_CHECK(x.defined(), "no"); }\n'
    small.edit("module.cpp", "PYBIND11_MODULE", f"{old}PYBIND11_MODULE")
    assert "fix: set USE_STABLE_ABI=1" in small.rebuild(expect=1).stderr
    small.rebuild(**STABLE)
