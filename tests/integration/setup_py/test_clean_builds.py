"""A setup.py builds as in a fresh checkout, and what the user has in the tree is not harmed."""

import os
import shutil
import sys

import pytest

from harness import Project, members, run
from integration.setup_py.test_commands import ASK, answer_after, plain

pytestmark = pytest.mark.long
__all__ = ["plain"]

WRITES_FOR_WHEELS = ('"src" if self.editable_mode else self.build_lib', "self.build_lib")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("base", ["build", "_b"])
def test_the_users_own_build_folders_are_neither_used_nor_changed(plain, base):
    plain.write("setup.cfg", f"[build]\nbuild_base = {base}")
    plain.write("src/plain/old.py", "")
    run(plain.python, "-B", "setup.py", "build", cwd=plain.root)
    before = contents(plain.root / base)
    (plain.root / "src/plain/old.py").unlink()
    assert "plain/old.py" not in members(plain.wheel())
    plain.opforge("clean")
    assert contents(plain.root / base) == before


def test_a_failure_in_its_build_py_fails_the_build(plain):
    plain.edit("setup.py", "        super().run()", "        open('absent.txt')")
    assert "absent.txt" in plain.rebuild(expect=1).output


def test_its_build_py_may_work_on_the_staged_copies(plain):
    plain.edit("setup.py", *WRITES_FOR_WHEELS)
    plain.edit("setup.py", "  folder =", "  open(self.build_lib + '/plain/__init__.py'); folder =")
    assert answer_after(plain) == "101 1"


def test_what_a_rebuild_has_placed_is_not_shipped(plain):
    plain.edit("setup.py", *WRITES_FOR_WHEELS)
    plain.rebuild()
    plain.edit("setup.py", "plain/made.py", "plain/other.py")
    assert {"plain/made.py", "plain/other.py"} & members(plain.wheel()).keys() == {"plain/other.py"}


def test_a_moved_project_still_knows_its_libraries(plain):
    plain.rebuild()
    plain = Project(plain.root.rename(plain.root.with_name("moved")), plain.python)
    plain.opforge("clean")
    assert not [*plain.root.rglob("*.so")]


def test_a_setup_py_from_before_editable_wheels_builds_in_place(plain):
    more = """
from setuptools.command.develop import develop
class Develop(develop):
    def run(self):
        super().run()
        pathlib.Path("src/plain/made.py").write_text("VALUE = 'developed'")
commands = {"develop": Develop}
extensions *= "build_ext" in sys.argv
"""
    plain.edit("setup.py", "# MORE", more)
    assert answer_after(plain) == "101 developed"


def test_a_file_that_comes_back_with_an_old_time_counts_as_newer(plain):
    more = """
if os.path.getmtime("module.in") > os.path.getmtime("csrc/module.c"):
    pathlib.Path("csrc/module.c").write_text(pathlib.Path("module.in").read_text())
"""
    plain.edit("setup.py", "# MORE", more)
    shutil.copy2(plain.root / "csrc/module.c", plain.root / "module.in")
    plain.rebuild()
    plain.edit("module.in", "(ANSWER)", "(7)")
    os.utime(plain.root / "module.in", (0, 0))
    plain.rebuild()
    assert plain.evaluate(ASK) == "7 1"


def test_the_notes_for_coverage_stay(plain):
    plain.rebuild(CFLAGS="--coverage")
    plain.evaluate(ASK)
    names = {path.name for path in plain.root.glob("build/temp.*/csrc/*")}
    assert names == {"module.gcno", "module.gcda"}


def test_the_link_to_a_src_layout_makes_nothing_stale(plain):
    plain.opforge("rebuild", USE_CCACHE=0)
    assert "Up to date" in plain.opforge("rebuild", USE_CCACHE=0).output


def test_a_no_op_notices_that_an_installed_file_is_gone(plain):
    file = next(plain.python.parents[1].glob("lib/python*/site-packages")) / "bonus.txt"
    file.write_text("1")
    more = f"value += int(open('{file}').read()) if os.path.exists('{file}') else 20"
    plain.edit("setup.py", "sources = ", f"{more}\nsources = ")
    assert [answer_after(plain) for _ in range(3)] == ["102 2"] * 3
    file.unlink()
    assert answer_after(plain) == "121 21"


def test_a_new_file_in_a_folder_above_does_not_slow_a_no_op(plain, tmp_path):
    plain.edit("setup.py", "# MORE", "os.path.realpath(__file__)")
    for name in "abc":
        (tmp_path / name).touch()
        imports = plain.opforge("rebuild", PYTHONPROFILEIMPORTTIME=1).stderr
    assert ("opforge.cli.idle" in imports, "opforge.cli.running" in imports) == (True, False)


def test_its_own_variables_arrive_unchanged_and_its_warnings_show(plain):
    more = (
        "print('seen', *map(os.getenv, ('DEBUG', 'USE_CUDA', 'MAX_JOBS'))); print('WARNING: slow')"
    )
    plain.edit("setup.py", "# MORE", more)
    variables = {"DEBUG": "ON", "USE_CUDA": "auto", "MAX_JOBS": "many"}
    assert "seen ON auto many" in plain.rebuild("-v", **variables).output
    again = plain.rebuild(**variables).output
    assert ("warning: setup.py: slow" in again, "Up to date" in again) == (True, True)


def test_the_metadata_hook_runs_its_first_steps_for_real_and_no_others(plain, tmp_path):
    more = """
import subprocess
subprocess.check_call(["make"])
class Own(build_ext):
    def run(self):
        os.mkdir("configured")
        subprocess.check_call(["cmake", ".."], cwd="configured")
        super().run()
commands["build_ext"] = Own
"""
    plain.edit("setup.py", "# MORE", more)
    plain.edit("setup.py", '"2.0"', 'open("version.txt").read().strip()')
    plain.write("Makefile", "version.txt:\n\techo 3.1 > $@")
    assert plain.info()["libraries"] == {"plain._C": ["csrc/module.c"]}
    assert not (plain.root / "version.txt").exists()
    hook = f"from opforge.backend import *; print(prepare_metadata_for_build_wheel('{tmp_path}'))"
    said = run(plain.python, "-c", hook, cwd=plain.root, PYTHONPATH=os.pathsep.join(sys.path))
    assert said.stdout.endswith("plain-3.1.dist-info\n")
    assert not (plain.root / "configured").exists()


def test_a_prebuilt_library_that_cannot_load_here_is_shipped_with_a_warning(plain, tmp_path):
    (tmp_path / "empty.c").touch()
    run("cc", "-shared", "empty.c", "-o", "libvendor.so", cwd=tmp_path)
    link = ["-Wl,--no-as-needed", "-L.", "-lvendor", "-o", plain.root / "src/plain/plugin.so"]
    run("cc", "-shared", "empty.c", *link, cwd=tmp_path)
    assert "warning: plain/plugin.so needs libvendor.so" in plain.opforge("wheel").output
