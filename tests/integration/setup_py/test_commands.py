"""Projects whose setup.py is used as it is."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Project, context, members, need, opforge, opforge_command, run
from integration.rebuilds.support import Compiler, cache_counts, compiled, wait_for
from opforge.base.errors import ConfigError
from opforge.package.dist_info import Identity
from opforge.workflows.building import BuildRequest
from opforge.workflows.setup_py import build_sdist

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
        folder = "src" if self.editable_mode else self.build_lib
        pathlib.Path(folder, "plain/made.py").write_text(f"VALUE = {value}")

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
    assert "(setup.py ran, 1 compiled, 1 linked" in plain.rebuild().output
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
    (plain.root / "src/plain/made.py").unlink()  # what setup.py's own code wrote is the user's
    assert sorted(plain.root.rglob("*")) == before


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
    plain.rebuild()
    plain.edit("csrc/module.c", "(ANSWER)", "(-ANSWER)")
    plain.rebuild()
    assert plain.evaluate(ASK) == "-101 1"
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
        assert "(setup.py ran" in plain.rebuild().output
        assert plain.call("own", "src/plain/own.abi3.so") == value
        assert plain.evaluate(ASK) == "101 1"


def test_files_that_its_commands_copy_follow_their_originals(plain):
    more = """
class Copy(Generate):
    def run(self):
        self.copy_file("first.py", "src/plain/first.py")
        super().run()
        self.copy_file("second.py", "src/plain/second.py")
commands["build_py"] = Copy
"""
    plain.edit("setup.py", "# MORE", more)
    for name, value in (("first", 1), ("second", 2), ("first", 30), ("second", 40)):
        plain.write(f"{name}.py", f"VALUE = {value}")
        if value > 1:
            plain.rebuild()
            script = f"from plain.{name} import VALUE; print(VALUE)"
            assert plain.evaluate(script, PYTHONDONTWRITEBYTECODE=1) == str(value)


def test_a_module_that_is_written_only_for_wheels_is_placed_but_replaces_nothing(plain):
    plain.edit("setup.py", '"src" if self.editable_mode else self.build_lib', "self.build_lib")
    assert answer_after(plain) == "101 1"
    plain = Project(plain.root.rename(plain.root.with_name("moved")), plain.python)
    assert answer_after(plain, EXTRA=1) == "102 2"
    held = members(plain.wheel())
    assert (held["plain/made.py"], "plain/_opforge_placed.json" in held) == (b"VALUE = 1", False)
    plain.opforge("clean")
    assert not (plain.root / "src/plain/made.py").exists()
    plain.write("src/plain/made.py", "VALUE = 'mine'")
    assert answer_after(plain) == "101 mine"


def test_a_parent_folder_that_never_rests_stops_no_build(plain, tmp_path):
    compiler = Compiler(tmp_path / "cc")
    (tmp_path / "cc.before").write_text(f"mktemp -p {tmp_path} > /dev/null")
    plain.edit("setup.py", "# MORE", 'os.listdir("..")')
    assert plain.rebuild(CC=compiler.path).output.count("run setup.py") == 1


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
    assert "plain/table.txt" not in members(plain.wheel())  # in a checkout, that is a leftover
    plain.write("src/plain.egg-info/SOURCES.txt", "src/plain/table.txt\n")
    plain.write("PKG-INFO", "")
    assert "plain/table.txt" in members(plain.wheel())


def test_its_tests_run(plain):
    plain.write("test/test_it.py", "from plain import _C\ndef test_it(): assert _C.answer() == 101")
    assert "1 passed" in plain.opforge("test").output


def test_a_failure_shows_the_line_of_setup_py(plain):
    plain.edit("setup.py", "# MORE", "import absent")
    output = plain.rebuild(expect=1).output
    assert "import absent" in output
    assert "list it in build-system.requires" in output
    assert "driver" not in output


def test_a_tool_that_fails_deep_in_setuptools_is_heard(plain):
    more = """
class Own(build_ext):
    def build_extension(self, extension):
        __import__("subprocess").check_call("echo the cause; exit 1", shell=True)
commands["build_ext"] = Own
"""
    plain.edit("setup.py", "# MORE", more)
    assert "  the cause\n" in plain.rebuild(expect=1).stderr


def test_settings_beside_it_that_cannot_work_are_refused(plain):
    plain.write("pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "mine"')
    assert '"opforge.backend"' in opforge("release", plain.root, expect=2).output
    plain.write("pyproject.toml", "[tool.opfroge]")
    assert "rename [tool.opfroge]" in plain.rebuild(expect=2).output


def test_what_setup_py_needs_is_installed_apart_from_the_target(plain):
    plain.edit("setup.py", "# MORE", "import pkg_resources, iniconfig")
    plain.write("pyproject.toml", '[build-system]\nrequires = ["iniconfig", "torch"]')
    installed = sorted(plain.python.parents[1].rglob("*"))
    assert answer_after(plain) == "101 1"
    assert sorted(plain.python.parents[1].rglob("*")) == installed


def test_a_setuptools_too_old_for_editable_wheels_builds_only_the_wheel(plain):
    plain.write("pyproject.toml", '[build-system]\nrequires = ["setuptools==59.8.0", "wheel"]')
    plain.edit("setup.py", "self.editable_mode", 'getattr(self, "editable_mode", False)')
    assert answer_after(plain) == "101 1"
    assert b"bdist_wheel" in members(plain.wheel())["plain-2.0.dist-info/WHEEL"]


def test_the_oldest_python_runs_the_driver(plain, tmp_path):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    if not (python := next(pyenv.glob("versions/3.9*/bin/python"), None)):
        pytest.skip("pyenv has no Python 3.9")
    run(python, "-m", "venv", tmp_path / "old")
    torch = tmp_path / "old/lib/python3.9/site-packages/torch"
    Project(torch, None).write("version.py", "__version__, cuda = '2.8.0', None")
    (torch / "__init__.py").touch()
    assert answer_after(Project(plain.root, tmp_path / "old/bin/python")) == "101 1"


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


def test_its_sdist_takes_only_the_untracked_files_that_are_built(plain, tmp_path):
    plain.write("MANIFEST.in", "include *.txt")
    plain.write(".gitignore", "keys.txt")
    run("sh", "-c", "git init -q && git add .", cwd=plain.root)
    plain.write("keys.txt", "")
    plain.write("README.md", "")
    arguments = (BuildRequest(plain.root, plain.python, {}), tmp_path, Identity(), context())
    with pytest.raises(ConfigError, match=r"git does not track: keys\.txt\n"):
        build_sdist(*arguments)
    run("git", "add", "--force", "keys.txt", cwd=plain.root)
    assert build_sdist(*arguments).exists()

    plain.write("MANIFEST.in", "include *.py\ngraft csrc")
    plain.write("csrc/new.c", '#include "new.h"\n')
    for name in ("csrc/new.h", "src/plain/new.py", "csrc/keys.h", "keys.py"):
        plain.write(name, "")
    with pytest.raises(ConfigError, match=r"git does not track: csrc/keys\.h\W+(and )?keys\.py\n"):
        build_sdist(*arguments)


def test_its_sdist_takes_an_untracked_header_only_from_where_it_is_included(plain, tmp_path):
    plain.write("MANIFEST.in", "graft csrc\ngraft include\ngraft private")
    plain.edit("setup.py", "setup(", 'setup(include_dirs=["include"],')
    plain.write("csrc/new.c", '#include <string.h>\n#include "near.h"\n#include "lib/far.h"\n')
    run("sh", "-c", "git init -q && git add .", cwd=plain.root)
    plain.write("include/lib/far.h", '#include "farther.h"\n')
    for name in ("csrc/near.h", "include/lib/farther.h"):
        plain.write(name, "")
    arguments = (BuildRequest(plain.root, plain.python, {}), tmp_path, Identity(), context())
    assert build_sdist(*arguments).exists()

    namesakes = ["csrc/far.h", "include/near.h", "private/near.h", "private/string.h"]
    for name in namesakes:
        plain.write(name, "")
    with pytest.raises(ConfigError, match=f"git does not track: {', '.join(namesakes)}\n"):
        build_sdist(*arguments)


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


def test_rebuild_compiles_though_bdist_wheel_would_fetch_a_wheel(plain):
    more = """
from setuptools.command.bdist_wheel import bdist_wheel
class Fetch(bdist_wheel):
    def run(self):
        sys.exit("fetched")
commands["bdist_wheel"] = Fetch
"""
    plain.edit("setup.py", "# MORE", more)
    assert answer_after(plain) == "101 1"


def test_package_discovery_finds_nothing_of_opforges(plain):
    plain.edit("setup.py", 'packages=["plain"], package_dir={"": "src"},', "packages=found,")
    more = "import setuptools\nfound = setuptools.find_namespace_packages(exclude=['csrc'])"
    plain.edit("setup.py", "# MORE", f"{more}\ncommands = {{}}")
    assert members(plain.wheel()).keys() == members(plain.wheel()).keys()
    assert [path.name for path in plain.root.glob("build/*")] == ["compile_commands.json"]


def test_a_package_whose_folder_has_another_name_is_importable_in_place(plain):
    (plain.root / "src/plain").rename(plain.root / "python")
    plain.edit("setup.py", '{"": "src"}', '{"plain": "python"}')
    plain.edit("setup.py", "# MORE", "commands = {}")
    plain.opforge("rebuild")
    script = "from plain import _C; print(_C.answer())"
    assert run(plain.python, "-B", "-c", script, cwd="/").stdout == "101\n"
    assert "Up to date" in plain.opforge("rebuild").output


def test_it_sees_the_targets_editable_installs_and_follows_them(plain, tmp_path):
    Project(tmp_path, None).write("helper/buildhelper.py", "MORE = 1")
    site = next(plain.python.parents[1].glob("lib/python*/site-packages"))
    (site / "__editable__.helper.pth").write_text(str(tmp_path / "helper"))
    plain.edit(
        "setup.py", "sources = ", "import buildhelper\nvalue += buildhelper.MORE\nsources = "
    )
    assert answer_after(plain) == "102 2"
    Project(tmp_path, None).write("helper/buildhelper.py", "MORE = 20")
    assert answer_after(plain) == "121 21"


@pytest.mark.parametrize(("limit", "most"), [("", 2), ('os.environ["MAX_JOBS"] = "1"', 1)])
def test_extensions_compile_side_by_side_within_its_own_job_limit(plain, tmp_path, limit, most):
    compiler, log = Compiler(tmp_path / "cc"), tmp_path / "log"
    for moment, script in (("before", f"echo 1 >> {log}; sleep 1"), ("after", f"echo -1 >> {log}")):
        hook = f'case "$command" in *" -c "*) {script} ;; esac'
        (tmp_path / f"cc.{moment}").write_text(hook)
    plain.write("other.c", "int other;")
    plain.edit(
        "setup.py", "# MORE", f'extensions.append(Extension("plain.o", ["other.c"]))\n{limit}'
    )
    plain.rebuild(CC=compiler.path, MAX_JOBS=2, USE_CCACHE=0)
    steps = [*map(int, log.read_text().split())]
    assert (len(steps), max(sum(steps[:end]) for end in range(5))) == (4, most)
    assert plain.info(MAX_JOBS=2)["jobs"] == most


def test_info_compiles_nothing_and_changes_nothing(plain, tmp_path):
    more = """
import subprocess
class Own(build_ext):
    def run(self):
        os.remove("number.txt")
        os.mkdir("configured")
        subprocess.check_call(["make", "made"])
        super().run()
    def build_extension(self, extension):
        os.system("touch made")
        super().build_extension(extension)
        open(self.get_ext_fullpath(extension.name))
commands["build_ext"] = Own
"""
    plain.edit("setup.py", "# MORE", more)
    plain.write("Makefile", "made:\n\ttouch made")
    plain.write("csrc/module.c", "#error")
    before = sorted(plain.root.rglob("*"))
    assert plain.info()["libraries"] == {"plain._C": ["csrc/module.c"]}
    assert sorted(plain.root.rglob("*")) == before


def test_clean_ignored_keeps_what_the_build_read(plain):
    plain.write(".gitignore", "number.txt\n*.h\n*.log\n*.so")
    plain.write("csrc/site.h", "")
    plain.write("old.log", "")
    plain.edit("csrc/module.c", "<Python.h>", '<Python.h>\n#include "site.h"')
    run("sh", "-c", "git init && git add .", cwd=plain.root)
    plain.rebuild()
    for _ in range(2):
        plain.opforge("clean", "--ignored")
        left = {path.name for path in plain.root.rglob("*.*")}
        assert left & {"number.txt", "site.h", "old.log", "_C.abi3.so"} == {"number.txt", "site.h"}


def test_a_library_that_is_no_longer_built_goes(plain):
    plain.write("other.c", "int other;")
    more = 'extensions += [Extension("plain.o", ["other.c"], py_limited_api=True)] * (value > 1)'
    plain.edit("setup.py", "# MORE", more)
    for extra, names in ((1, {"_C.abi3.so", "o.abi3.so"}), (0, {"_C.abi3.so"})):
        plain.rebuild(EXTRA=extra)
        assert {path.name for path in plain.root.rglob("*.so")} == names
    assert compiled(plain.rebuild(EXTRA=1)) == []


def test_a_compile_error_is_shown_once_and_the_last_library_stays(plain):
    plain.write("csrc/second.c", "int second;")
    plain.rebuild()
    plain.write("csrc/second.c", '#include "absent.h"')
    output = plain.rebuild(expect=1).output
    assert output.count(f"{plain.root}/csrc/second.c:1") == 1
    assert "absent.h was not found" in output
    assert plain.evaluate(ASK) == "201 1"


def test_an_edited_source_compiles_while_setup_py_starts(plain, tmp_path):
    compiler, begun = Compiler(tmp_path / "cc"), tmp_path / "begun.h"
    variables = {"CC": compiler.path, "USE_CCACHE": 0}
    more = f"""
while not os.path.exists({str(begun)!r}):
    __import__("time").sleep(0.01)
"""
    plain.edit("setup.py", "# MORE", more)
    begun.touch()
    plain.rebuild(**variables)
    for text, status in (("int first;", 0), ("slip", 1)):
        begun.unlink()
        compiler.once("after", "module.c", f"touch {begun}")
        plain.write("csrc/module.c", f"{MODULE}{text}\n")
        result = plain.rebuild(expect=status, timeout=60, **variables)
        assert result.output.count("compile csrc/module.c") == 1


def test_what_lies_among_ninjas_objects_is_found(plain):
    more = """
from torch.utils.cpp_extension import BuildExtension
class Own(BuildExtension):
    def run(self):
        os.makedirs(self.build_temp)
        os.symlink(os.path.abspath("elsewhere"), f"{self.build_temp}/linked")
        super().run()
commands["build_ext"] = Own
extensions[0].sources, extensions[0].extra_compile_args = ["csrc/module.cpp"], ["-I."]
"""
    plain.edit("setup.py", "# MORE", more)
    plain.write("elsewhere/value.h", "#define VALUE 9\n")
    plain.write(
        "csrc/module.cpp", "#include <linked/value.h>\n" + MODULE.replace("ANSWER", "VALUE")
    )
    plain.rebuild()
    assert plain.evaluate(ASK) == "9 1"


def test_no_compile_starts_early_without_the_variables_of_setup_py(plain, tmp_path):
    compiler = Compiler(tmp_path / "cc", "-DOWN=$OWN")
    plain.edit("setup.py", "# MORE", "__import__('time').sleep(1); os.environ['OWN'] = '7'")
    for answer in ("OWN + 0", "OWN + 1"):
        plain.write("csrc/module.c", MODULE.replace("ANSWER", answer).replace("(void)", "()"))
        plain.rebuild(CC=compiler.path)
    assert plain.evaluate(ASK) == "8 1"
    plain.edit("setup.py", "'7'", "'9'")
    plain.rebuild(CC=compiler.path)
    assert plain.evaluate(ASK) == "10 1"


def test_a_source_that_is_edited_during_the_build_is_compiled_again(plain, tmp_path):
    compiler, source = Compiler(tmp_path / "cc"), plain.root / "csrc/module.c"
    compiler.path.write_text(compiler.path.read_text().replace('/c++ "$@"', '/cc "$@"'))
    compiler.write_once("after", "module.c", source, MODULE.replace("(ANSWER)", "(7)"))
    assert answer_after(plain, CC=compiler.path) == "7 1"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_after_an_interrupt_nothing_runs_on_and_the_users_folders_are_back(plain, tmp_path, ending):
    compiler, marker = Compiler(tmp_path / "cc"), tmp_path / "started"
    compiler.path.write_text(compiler.path.read_text().replace('/c++ "$@"', '/cc "$@"'))
    compiler.once("before", "module.c", f"echo $$ > {marker}; sleep 100")
    plain.write("build/lib.mine/notes.txt", "")
    variables = {"CC": str(compiler.path), "USE_CCACHE": "0"}
    command = opforge_command("rebuild", plain.root, "--python", plain.python)
    with subprocess.Popen(command, env=os.environ | variables) as build:
        wait_for(lambda: marker.exists() and marker.read_text())
        build.send_signal(ending)
        assert build.wait(30) in (130, -9)
    assert answer_after(plain, CC=compiler.path) == "101 1"
    wait_for(lambda: not os.path.exists(f"/proc/{int(marker.read_text())}/cwd"), seconds=10)
    assert (plain.root / "build/lib.mine/notes.txt").exists()


def test_a_second_checkout_for_another_environment_hits_the_cache(plain, tmp_path, target):
    need("ccache")
    second = Project(shutil.copytree(plain.root, tmp_path / "deeper/second"), target)
    plain.rebuild()
    assert cache_counts(second.rebuild()) == (1, 0)
    assert bytes(plain.root) not in (second.root / "src/plain/_C.abi3.so").read_bytes()


def test_a_toolkit_that_does_not_work_stops_no_project_that_does_without(plain, tmp_path):
    site = next(plain.python.parents[1].glob("lib/python*/site-packages"))
    Project(site, None).write("torch/version.py", "__version__, cuda = '2.13.0', '13.0'")
    (site / "torch/__init__.py").touch()
    assert answer_after(plain, CUDACXX="/bin/false") == "101 1"
    assert (
        "does not work as nvcc" in plain.rebuild(expect=2, CUDACXX="/bin/false", USE_CUDA=1).output
    )


@pytest.mark.parametrize(
    ("option", "built", "warning"),
    [("-arch=sm_{gpu}", ["8.0", "9.0"], ""), ("-arch=sm_90", ["9.0+PTX"], "but not for 8.0")],
)
def test_a_pretended_gpu_narrows_no_architectures(plain, option, built, warning):
    need("nvcc")
    site = next(plain.python.parents[1].glob("lib/python*/site-packages"))
    real = run(plain.python, "-c", "import torch; print(torch.__path__[0])").stdout.strip()
    (site / "torch").mkdir()
    for name in {*os.listdir(real)} - {"version.py", "__pycache__"}:
        (site / "torch" / name).symlink_to(f"{real}/{name}")
    release = run("nvcc", "--version").stdout.partition("release ")[2].partition(",")[0]
    with open(f"{real}/version.py") as file:
        (site / "torch/version.py").write_text(f"{file.read()}\ncuda = {release!r}")
    more = f"""
import torch
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
gpu = "%d%d" % torch.cuda.get_device_capability()
extensions = [CUDAExtension("plain.k", ["k.cu"], extra_compile_args={{"nvcc": [f"{option}"]}})]
commands["build_ext"] = BuildExtension
"""
    plain.edit("setup.py", "# MORE", more)
    result = plain.opforge("info", "--json", USE_CUDA=1, TORCH_CUDA_ARCH_LIST="8.0;9.0")
    assert json.loads(result.stdout)["cuda_archs"] == built
    assert warning in result.stderr
    assert bool(warning) == ("chooses the architectures" in result.stderr)
