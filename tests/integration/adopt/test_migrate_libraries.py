"""The options of an extension, as they reach the compiler and the linker."""

import subprocess
import tarfile
import zipfile

import pytest

from harness import context, need, run
from opforge.package import sdist
from opforge.package.dist_info import Identity
from opforge.project.loading import load

pytestmark = pytest.mark.long

MODULE = """
#include <Python.h>
%s
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1};
extern "C++" PyObject* create() __asm__("PyInit__C");
PyObject* create() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", answer());
  return module;
}
"""


def installed_answer(old, tmp_path):
    with zipfile.ZipFile(old.wheel(USE_CUDA=0)) as wheel:
        wheel.extractall(tmp_path / "site")
    old.root.rename(tmp_path / "gone")
    script = "import torch, pk._C; print(pk._C.answer)"
    return int(run(old.python, "-c", script, cwd=tmp_path / "site").stdout)


def test_options_are_dropped_whole_and_only_where_opforge_has_them(old):
    old.create(
        """
(HERE / "made").mkdir(exist_ok=True)
(HERE / "made/config.h").write_text("")
flags = {
    "cxx": ["-std=c++2c", "-Wall -Wextra", "-iquote", "made"],
    "nvcc": ["-std", "c++14", "--ptxas-options", "-O3", "-rdc", "true",
             "-Xcompiler", "-Wall,-march=native"],
}
setup(name="pk", ext_modules=[
    CppExtension("kernels", ["a.cpp", "k.cu"], extra_compile_args=flags),
    CppExtension("linked", ["a.cpp"], extra_link_args=["-fopenmp"], extra_objects=["made.a"]),
    CppExtension("absent", ["absent.cpp"]),
])
""",
        *("a.cpp", "k.cu"),
    )
    output = old.migrate()
    assert old.settings["libraries"] == {
        "kernels": {
            "when": "USE_CUDA",
            "python-module": True,
            "sources": ["a.cpp", "k.cu"],
            "include-dirs": ["made"],
            "cxx-flags": ["-std=c++2c", "-Wall", "-Wextra"],
            "cuda-flags": ["--ptxas-options", "-O3", "-rdc", "true", "-Xcompiler=-Wall"],
        },
        "linked": {
            "python-module": True,
            "sources": ["a.cpp"],
            "link-flags": ["made.a", "-fopenmp"],
        },
    }
    assert "the extension absent: there is no absent.cpp" in output
    assert "the code that makes made.a" in output
    assert "the .cu files" not in output


def test_c_sources_objects_scripts_and_shipped_libraries_link_and_load(old, tmp_path):
    need("c++")
    old.create(
        """
setup(name="pk", packages=["pk"], package_data={"pk": ["lib/*.so"]}, ext_modules=[CppExtension(
    "pk._C", [HERE / "module.cpp", HERE / "sum.c"], extra_objects=[str(HERE / "two.o")],
    libraries=["forty"], library_dirs=["pk/lib"], runtime_library_dirs=[str(HERE / "pk/lib")],
    extra_link_args=["-Wl,--version-script=exports.map"],
)], cmdclass={"build_ext": BuildExtension})
""",
        *("pk/__init__.py", "pk/lib/libforty.so"),
    )
    old.write("module.cpp", MODULE % "int answer();")
    old.write("sum.c", "int forty(); int two(); int answer() { return forty() + two(); }")
    old.write("exports.map", "{ global: PyInit_*; local: *; };")
    for code, output in (
        ("int two() { return 2; }", ["-c", "-o", "two.o"]),
        ("int forty() { return 40; }", ["-shared", "-o", "pk/lib/libforty.so"]),
    ):
        command = ["c++", "-fPIC", "-xc++", "-", *output]
        subprocess.run(command, input=code, text=True, cwd=old.root, check=True)
    old.migrate()
    assert str(old.root) not in (old.root / "pyproject.toml").read_text()
    with tarfile.open(sdist.build(load(old.root), tmp_path, Identity(), context())) as archive:
        assert "pk-0.0.0/two.o" in archive.getnames()
    assert installed_answer(old, tmp_path) == 42


def test_a_stable_extension_stays_stable(old, tmp_path):
    old.create(
        """
flags = ["-DPy_LIMITED_API=0x03090000", "-DTORCH_TARGET_VERSION=0x020a000000000000"]
extension = CppExtension("pk._C", ["a.cpp"], extra_compile_args=flags, py_limited_api=True)
setup(name="pk", packages=["pk"], ext_modules=[extension])
""",
        "pk/__init__.py",
    )
    old.write("a.cpp", MODULE % "static int answer() { return TORCH_TARGET_VERSION >> 48; }")
    old.migrate()
    assert (old.settings["abi"], old.settings["min-torch"]) == ("stable", "2.10")
    assert old.settings["libraries"]["pk._C"]["cxx-flags"] == ["-fvisibility=default"]
    assert installed_answer(old, tmp_path) == 0x020A
