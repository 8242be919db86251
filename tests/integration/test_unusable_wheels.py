"""No wheel is written that could not be imported, or that would crash on another processor."""

import os
import platform

import pytest

from harness import Project, members, need, run

pytestmark = pytest.mark.slow

EXPORT = 'extern "C" __attribute__((visibility("default")))'
MODULE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
"""
SETUP = """from setuptools import Extension, setup
extension = Extension("demo._C", ["csrc/answer.cpp"], include_dirs=[{torch!r} + "/include"],
                      library_dirs=[{torch!r} + "/lib"])
options = {{}}
# MORE
setup(name="demo", version="1", packages=["demo"], package_dir={{"": "src"}},
      ext_modules=[extension], **options)
"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it has one instruction set")


def refusal(project, *arguments, expect=1, **env):
    output = project.opforge("wheel", *arguments, expect=expect, **env).stderr
    assert not list(project.root.glob("wheels/**/*.whl"))
    return output


@pytest.fixture(scope="module")
def torch_folder(target):
    script = "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)"
    return run(target, "-c", script).stdout.strip()


@pytest.fixture
def with_setup_py(demo, torch_folder):
    """Its setup.py does not import torch, which keeps it quick."""
    (demo.root / "pyproject.toml").unlink()
    demo.write("setup.py", SETUP.format(torch=torch_folder))
    demo.write("csrc/answer.cpp", MODULE)
    return demo


@pytest.fixture(params=["settings", "setup.py"])
def module(request, demo):
    if request.param == "setup.py":
        return request.getfixturevalue("with_setup_py")
    demo.write("csrc/answer.cpp", MODULE)
    demo.configure("libraries", "demo._C", python_module=True)
    return demo


def test_a_module_with_undefined_symbols_or_another_name(module):
    calls = 'int launch();\nextern "C" int PyInt_Gone();\n'
    calls += f"{EXPORT} int f() {{ return launch() + PyInt_Gone(); }}"
    module.write("csrc/answer.cpp", MODULE.replace("PyInit__C", "PyInit_other") + calls)
    output = refusal(module)
    assert "uses PyInt_Gone, launch(), which no library" in output
    assert "has no PyInit__C, but only PyInit_other" in output
    module.write("csrc/answer.cpp", MODULE)
    module.wheel()


def test_a_symbol_of_torch_needs_its_library_and_its_strings(with_setup_py):
    project = with_setup_py
    declaration = (
        "namespace c10 { void SetAPIUsageLogger(std::function<void(const std::string&)>); }"
    )
    code = f"#include <functional>\n#include <string>\n{declaration}\n"
    project.write("csrc/answer.cpp", MODULE + code + "void f() { c10::SetAPIUsageLogger({}); }")
    assert "with -lc10" in refusal(project)
    project.edit("setup.py", "# MORE", "extension.libraries = ['c10']\n# MORE")
    project.wheel()
    project.edit("setup.py", "# MORE", "extension.define_macros = [('_GLIBCXX_USE_CXX11_ABI', 0)]")
    assert "compile with _GLIBCXX_USE_CXX11_ABI=1" in refusal(project)


def test_an_extension_needs_an_init_function_only_if_it_is_imported(with_setup_py):
    project = with_setup_py
    project.write("csrc/answer.cpp", "int answer() { return 42; }")
    project.write("src/demo/__init__.py", "from torch import _C")
    project.wheel()
    project.write("src/demo/ops.py", "def f():\n    from ._C import answer")
    assert "has no PyInit__C" in refusal(project)


def test_a_declared_module_may_be_loaded_as_a_library(demo):
    demo.configure("libraries", "demo._C", python_module=True)
    assert "has no PyInit__C" in refusal(demo)
    demo.write("src/demo/ops.py", "def f():\n    torch.ops.load_library(find('parts'))")
    demo.wheel()


def test_an_extension_that_another_tool_links_is_checked_too(with_setup_py):
    more = """
import subprocess
from setuptools.command.build_ext import build_ext
class Own(build_ext):
    def build_extension(self, extension):
        output = self.get_ext_fullpath(extension.name)
        self.mkpath(output.rpartition("/")[0])
        subprocess.check_call(["cc", "-shared", "-fPIC", "own.c", "-o", output])
options["cmdclass"] = {"build_ext": Own}
"""
    with_setup_py.edit("setup.py", "# MORE", more)
    with_setup_py.write("own.c", "int gone(void);\nint f(void) { return gone(); }")
    assert "uses gone, which" in refusal(with_setup_py)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("extension.extra_compile_args = ['-march=native']", "in setup.py's command for csrc/"),
        ("options['python_requires'] = '<3.9'", "requires Python <3.9, but"),
        (
            "extension.libraries = ['c10']; options['install_requires'] = ['torch<2']",
            "torch<2 and torch==2.",
        ),
        ("extension.libraries, extension.sources = ['c10'], []", "gives demo._C no sources"),
    ],
    ids=["native", "python", "torch", "empty"],
)
def test_what_a_setup_py_asks_for_fits_no_wheel(with_setup_py, line, complaint):
    with_setup_py.edit("setup.py", "# MORE", line)
    assert complaint in refusal(with_setup_py, expect=2)


def test_a_setup_py_keeps_its_gpu_code_on_a_machine_without_one(with_setup_py, own_target):
    need("nvcc")
    release = run("nvcc", "--version").stdout.partition("release ")[2].partition(",")[0]
    site = Project(next(own_target.parents[1].glob("lib/python*/site-packages")), None)
    real = run(own_target, "-c", "import torch; print(torch.__path__[0])").stdout.strip()
    (site.root / "torch").mkdir()
    for name in {*os.listdir(real)} - {"version.py", "__pycache__"}:
        (site.root / "torch" / name).symlink_to(f"{real}/{name}")
    with open(f"{real}/version.py") as file:
        site.write("torch/version.py", f"{file.read()}\ncuda = {release!r}")
    project = Project(with_setup_py.root, own_target)
    project.edit("setup.py", "# MORE", "import torch  # for a CUDAExtension")
    project.edit("setup.py", "=[extension]", "=[extension] * torch.cuda.is_available()")
    assert any(".so" in name for name in members(project.wheel(CUDA_VISIBLE_DEVICES="")))
    output = project.opforge("wheel", CUDACXX="/bin/false").stderr
    assert "gets no compiled code (setup.py builds none); set USE_CUDA=1" in output


def test_a_package_that_always_imports_a_library_which_is_off(demo):
    demo.configure("libraries", "demo._fast", sources=["csrc/answer.cpp"], when="USE_FAST")
    demo.write("src/demo/fast.py", "from demo._fast import answer")
    demo.write("src/demo/__init__.py", "try:\n    from . import fast\nexcept ImportError:\n    ...")
    demo.wheel()
    demo.write("src/demo/__init__.py", "from . import fast")
    for arguments in ((), ("--platform", "any")):
        assert "demo/fast.py imports demo._fast, which this" in refusal(demo, *arguments)


def test_a_setup_py_that_leaves_out_what_its_package_imports(with_setup_py):
    with_setup_py.write("src/demo/sub/__init__.py", "")
    with_setup_py.write("src/demo/__init__.py", "from . import sub")
    assert "demo/__init__.py imports demo.sub, which" in refusal(with_setup_py)
    with_setup_py.edit("setup.py", "# MORE", "extension.optional = True")
    with_setup_py.write("csrc/answer.cpp", "#error")
    with_setup_py.write("src/demo/__init__.py", "from . import _C")
    assert "demo/__init__.py imports demo._C, which" in refusal(with_setup_py)


@pytest.mark.parametrize("module", ["helpers", "formulas.misspelt"])
def test_a_python_kernel_that_the_wheel_would_lack(copy_project, module):
    project = copy_project("formulas")
    project.write("src/helpers.py", "")
    project.edit("ops.yaml", "formulas.kernels:cubic_and_number", f"{module}:f")
    project.configure(packages=["src/formulas"])
    assert f"the wheel lacks {module}, which has a Python kernel" in refusal(project)


@on_x86
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_wide_code_that_would_run_at_load(demo, compiler):
    need(compiler)
    code = "#include <iostream>\nnamespace OPFORGE_ISA {\nvolatile float seed;\n"
    code += "__attribute__((noinline)) float twice() { return seed * 2; }\n"
    demo.write("wide.cpp", code + "float get() { static float kept = twice(); return kept; } }")
    demo.configure("libraries", "demo._C", isa_sources=["wide.cpp"])
    demo.wheel(CXX=compiler)
    demo.write("wide.cpp", code + "float kept = twice(); }")
    assert "avx2::twice()" in refusal(demo, CXX=compiler)


@on_x86
def test_wide_code_that_a_static_library_would_call(demo):
    shared = "__attribute__((noinline)) inline int bits() { return 1; }\n"
    demo.write(
        "wide.cpp", f"{shared}#ifdef __AVX2__\nnamespace OPFORGE_ISA {{ auto* f = bits; }}\n#endif"
    )
    demo.write("part.cpp", f"{shared}auto* g = bits;")
    demo.write("CMakeLists.txt", """
        add_library(part STATIC part.cpp)
        target_link_libraries(demo._C PRIVATE part)
    """)  # fmt: skip
    demo.configure(cmake="CMakeLists.txt")
    demo.configure("libraries", "demo._C", isa_sources=["wide.cpp"])
    assert "a static library would call bits()" in refusal(demo)
    demo.edit("CMakeLists.txt", "STATIC", "OBJECT")
    demo.wheel()


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_link_time_optimization_gives_the_baseline_no_wide_code(copy_project, compiler):
    need(compiler, "ld.lld")
    project = copy_project("full")
    options = "-fuse-ld=lld" if compiler == "clang++" else ""
    project.rebuild(CXX=compiler, CXXFLAGS="-flto", LDFLAGS=options, NO_TEST=1)
    assert project.call("shared_bits", "src/full/_C.so") == 128


def test_a_wheel_for_another_torch_is_kept(with_setup_py, own_target):
    with_setup_py.edit("setup.py", "# MORE", "extension.libraries = ['c10']")
    project, folder = Project(with_setup_py.root, own_target), with_setup_py.root / "wheels/cpu"
    site = Project(next(own_target.parents[1].glob("lib/python*/site-packages")), None)
    site.write("torch/__init__.py", "")
    for version in ("2.7.0", "2.7.1", "2.8.0"):
        site.write("torch/version.py", f"__version__ = '{version}'")
        project.opforge("wheel")
    pins = {
        str(wheel.parent.relative_to(folder)): members(wheel)["demo-1.dist-info/METADATA"]
        for wheel in folder.rglob("*.whl")
    }
    assert pins.keys() == {".", "torch27.cpu"}
    assert b"torch==2.8.*" in pins["."]
    assert b"torch==2.7.*" in pins["torch27.cpu"]
