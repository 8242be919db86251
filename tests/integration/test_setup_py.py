"""Projects whose setup.py is used as it is."""

import sys

import pytest

from harness import Project, members, need, opforge, run

pytestmark = pytest.mark.long

MODULE = """#include <Python.h>
static PyObject* answer(PyObject* self, PyObject* none) { return PyLong_FromLong(ANSWER); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", NULL, -1, methods};
PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&module); }
"""
SETUP = """
import glob, os, pathlib, sys
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

value = int(pathlib.Path("number.txt").read_text()) + int(os.environ.get("EXTRA", 0))
if "--more" in sys.argv:
    sys.argv.remove("--more")
    value += 1000
sources = sorted(glob.glob("csrc/*.c"))
defines = [("ANSWER", str(value + 100 * len(sources)))]
extensions = [Extension("plain._C", sources, define_macros=defines, py_limited_api=True)]

class Generate(build_py):
    def run(self):
        super().run()
        pathlib.Path(self.build_lib, "plain/made.py").write_text(f"VALUE = {value}")

commands = {"build_py": Generate}
# MORE
setup(name="plain", version="2.0", packages=["plain"], package_dir={"": "src"},
      package_data={"plain": ["*"]}, ext_modules=extensions, cmdclass=commands,
      options={"bdist_wheel": {"py_limited_api": "cp39"}})
"""
ASK = "from plain import _C, made; print(_C.answer(), made.VALUE)"


@pytest.fixture
def plain(tmp_path, own_target):
    """It has no pyproject.toml, and does not import torch, which keeps it quick."""
    project = Project(tmp_path / "plain project", own_target)
    for name, text in {
        "setup.py": SETUP,
        "number.txt": "1",
        "csrc/module.c": MODULE,
        "src/plain/__init__.py": "",
    }.items():
        project.write(name, text)
    return project


def answer_after(project, *arguments, **variables):
    project.rebuild(*arguments, **variables)
    assert "Up to date" in project.rebuild(*arguments, **variables).output
    return project.evaluate(ASK, PYTHONDONTWRITEBYTECODE=1)


def test_setup_py_runs_again_only_when_something_that_it_read_has_changed(plain):
    assert answer_after(plain) == "101 1"
    plain.write("src/plain/__init__.py", "edited = True")
    assert "Up to date" in plain.rebuild(UNRELATED="1").output
    plain.edit("csrc/module.c", "(ANSWER)", "(-ANSWER)")
    assert "(1 compiled, 1 linked, 1 updated" in plain.rebuild().output
    plain.write("number.txt", "2")
    assert answer_after(plain) == "-102 2"
    plain.write("csrc/more.c", "int more;")
    assert answer_after(plain, EXTRA=10) == "-212 12"
    assert answer_after(plain, "-C", "SETUP_ARGS=--more") == "-1202 1002"
    assert "(setup.py ran)" in plain.rebuild(SETUP_ARGS="--more", RERUN_SETUP="1").output
    assert plain.info()["libraries"] == {"plain._C": ["csrc/module.c", "csrc/more.c"]}


def test_the_wheel_is_setup_pys_own_and_clean_leaves_nothing(plain):
    before = sorted(plain.root.rglob("*"))
    plain.opforge("rebuild")
    assert run(plain.python, "-B", "-c", ASK, cwd="/").stdout == "101 1\n"
    wheel = plain.wheel()
    assert wheel.name.startswith("plain-2.0-cp39-abi3-linux_")
    held = members(wheel)
    assert sorted(
        name for name in held if name.startswith("plain/") and "_opforge" not in name
    ) == [*("plain/_C.abi3.so", "plain/__init__.py", "plain/made.py")]
    assert b"torch" not in held["plain-2.0.dist-info/METADATA"]
    opforge("audit", wheel)
    plain.opforge("clean")
    run(plain.python, "-c", "import plain", cwd="/", expect=1)
    opforge("smoke", wheel, "--python", plain.python)
    assert [path for path in sorted(plain.root.rglob("*")) if path.name != "build"] == before


def test_what_setup_py_does_with_a_library_is_done_to_the_real_one(plain):
    more = """
import subprocess
class Strip(build_ext):
    def run(self):
        super().run()
        subprocess.check_call(["strip", *self.get_outputs()])
commands["build_ext"] = Strip
"""
    plain.edit("setup.py", "# MORE", more)
    assert answer_after(plain) == "101 1"
    plain.edit("csrc/module.c", "(ANSWER)", "(-ANSWER)")
    assert answer_after(plain) == "-101 1"
    assert b".symtab" not in members(plain.wheel())["plain/_C.abi3.so"]


def test_an_extension_that_calls_its_own_tools_is_built_its_own_way(plain):
    more = """
import subprocess
class Own(build_ext):
    def build_extension(self, extension):
        if extension.sources:
            return super().build_extension(extension)
        output = self.get_ext_fullpath(extension.name)
        subprocess.check_call(["cc", "-shared", "own.c", "-o", output])
extensions.append(Extension("plain.own", [], py_limited_api=True))
commands["build_ext"] = Own
"""
    plain.edit("setup.py", "# MORE", more)
    for value in (1, 2):
        plain.write("own.c", f"int own(void) {{ return {value}; }}")
        assert "setup.py builds plain.own" in plain.rebuild().output
        assert plain.call("own", "src/plain/own.abi3.so") == value
        assert plain.evaluate(ASK) == "101 1"


def test_files_that_its_commands_copy_follow_their_originals(plain):
    more = """
class Copy(Generate):
    def run(self):
        self.copy_file("first.py", "src/plain/first.py")
        super().run()
        self.copy_file("second.py", f"{self.build_lib}/plain/second.py")
commands["build_py"] = Copy
"""
    plain.edit("setup.py", "# MORE", more)
    for name, value in (("first", 1), ("second", 2), ("first", 30), ("second", 40)):
        plain.write(f"{name}.py", f"VALUE = {value}")
        if value > 1:
            plain.rebuild()
            script = f"from plain.{name} import VALUE; print(VALUE)"
            assert plain.evaluate(script, PYTHONDONTWRITEBYTECODE=1) == str(value)


def test_an_optional_extension_may_fail(plain):
    plain.write("broken.c", "#error")
    more = 'extensions.append(Extension("plain.broken", ["broken.c"], optional=True))'
    plain.edit("setup.py", "# MORE", more)
    assert [name for name in members(plain.wheel()) if ".so" in name] == ["plain/_C.abi3.so"]


def test_a_setup_py_without_extensions_gives_its_python_only_wheel(plain):
    plain.edit("setup.py", "# MORE", "extensions = []")
    assert plain.wheel(CXX="/absent").name == "plain-2.0-py3-none-any.whl"


def test_an_unpacked_sdist_ships_the_files_that_it_lists(plain):
    plain.edit("setup.py", 'package_data={"plain": ["*"]}', "include_package_data=True")
    plain.edit("setup.py", "# MORE", "extensions = []")
    plain.write("src/plain/table.txt", "")
    plain.write("src/plain.egg-info/SOURCES.txt", "src/plain/table.txt\n")
    assert "plain/table.txt" in members(plain.wheel())


def test_its_tests_run(plain):
    plain.write("test/test_it.py", "from plain import _C\ndef test_it(): assert _C.answer() == 101")
    assert "1 passed" in plain.opforge("test").output


def test_a_failure_shows_the_line_of_setup_py(plain):
    plain.edit("setup.py", "# MORE", "import absent")
    output = plain.rebuild(expect=1).output
    assert "import absent" in output
    assert "list it in build-system.requires" in output
    assert "driver.py" not in output


def test_settings_beside_it_that_cannot_work_are_refused(plain):
    assert '"opforge.backend"' in opforge("release", plain.root, expect=2).output
    plain.write("pyproject.toml", "[tool.opfroge]")
    assert "rename [tool.opfroge]" in plain.rebuild(expect=2).output


def test_what_setup_py_needs_is_installed_apart_from_the_target(plain):
    plain.edit("setup.py", "# MORE", "import pkg_resources, iniconfig")
    plain.write("pyproject.toml", '[build-system]\nrequires = ["iniconfig", "torch"]')
    installed = sorted(plain.python.parents[1].rglob("*"))
    assert answer_after(plain) == "101 1"
    assert sorted(plain.python.parents[1].rglob("*")) == installed


def test_a_front_end_builds_it_from_an_sdist(plain, tmp_path):
    plain.write(
        "pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "opforge.backend"'
    )
    plain.write("MANIFEST.in", "include number.txt")
    site = next(plain.python.parents[1].glob("lib/python*/site-packages"))
    (site / "tool.pth").write_text("\n".join(sys.path))
    options = [
        "--no-isolation",
        "--skip-dependency-check",
        "-Clabel=cpu",
        "--outdir",
        tmp_path / "out",
    ]
    run(plain.python, "-m", "build", *options, plain.root)
    (wheel,) = (tmp_path / "out").glob("plain-2.0+cpu-cp39-abi3-*.whl")
    opforge("audit", wheel)


def test_a_torch_extension_is_pinned_and_follows_use_cuda(copy_project):
    legacy = copy_project("legacy")
    legacy.edit("setup.py", ', "-march=native"', "")
    legacy.rebuild(USE_CUDA="0")
    script = "import torch; from legacy import _C; print(_C.answer())"
    assert run(legacy.python, "-c", script, cwd=legacy.root / "lib").stdout == "42\n"
    assert "Up to date" in legacy.rebuild(USE_CUDA="0").output
    wheel = legacy.wheel(USE_CUDA="0")
    assert b"Requires-Dist: torch==2." in members(wheel)["legacy-1.2.dist-info/METADATA"]
    assert "legacy-1.2.data/data/share/README.md" in members(wheel)
    opforge("audit", wheel)
    need("nvcc")
    assert "a CPU build" in legacy.opforge("info", USE_CUDA="1", expect=2).output
