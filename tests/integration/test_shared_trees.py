"""Several Pythons in one source tree, and the link from a target to that tree."""

import itertools
import os
import shutil
import sys

import pytest

from harness import context, make_environment, members
from opforge.package import editable
from opforge.package.dist_info import Identity
from opforge.package.wheel import metadata_of, pack_editable
from opforge.workflows import declared
from opforge.workflows.building import BuildRequest
from opforge.workflows.clean import clean

pytestmark = pytest.mark.long

MODULE = """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, 0};
PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&definition); }
"""
# Makes an environment pass for another version of Python.
OTHER_TAG = (
    "import sysconfig, importlib.machinery as m; "
    "m.EXTENSION_SUFFIXES[0] = sysconfig.get_config_vars()['EXT_SUFFIX'] = '.py399-other.so'\n"
)
CHECK = """import pathlib, sys
from demo import _opforge, _opforge_fresh
_opforge_fresh.check(pathlib.Path({!r}))
print(_opforge.build_info()["libraries"][0]["file"])
"""


def site_packages(python):
    return next(python.parent.parent.glob("lib/python*/site-packages"))


def everything_in(python):
    return {os.path.join(top, name) for top, folders, names in os.walk(python.parent.parent)
            for name in folders + names}  # fmt: skip


def test_each_python_keeps_its_module_and_knows_when_it_is_stale(demo, tmp_path, torch_python):
    first, second = demo.python, make_environment(tmp_path / "other", torch_python)
    (site_packages(second) / "tag.pth").write_text(OTHER_TAG)
    demo.write("csrc/answer.cpp", MODULE)
    demo.configure("libraries", "demo._C", python_module=True)
    check = CHECK.format(str(demo.root))
    demo.rebuild()
    own_module = demo.evaluate(check)

    demo.python = second
    assert "another Python" in demo.evaluate(check, expect=1)
    demo.rebuild()
    assert "Up to date" in demo.rebuild().stdout
    assert demo.evaluate(check) == "demo/_C.py399-other.so"
    demo.python = first
    assert demo.evaluate(check) == own_module
    assert (demo.root / "src" / own_module).exists()

    demo.write("csrc/answer.cpp", f"{MODULE}int added;\n")
    demo.rebuild()
    assert demo.evaluate(check) == own_module
    demo.configure(include=["demo/*"])
    assert not [name for name in members(demo.wheel()) if "other" in name]
    demo.rebuild()
    demo.python = second
    assert "older than" in demo.evaluate(check, expect=1)

    demo.configure("libraries", "demo._C", python_module="abi3")
    demo.rebuild()
    assert not list(demo.root.glob("src/demo/*-*"))


@pytest.fixture
def linkable(demo, own_target):
    demo.python = own_target
    demo.edit("pyproject.toml", 'version = "1.0"', 'version = "1.0"\nscripts.greet = "demo:greet"')
    return demo


def was_killed(action, moment, target):
    """Run it in a process that dies just before its Nth change in the target."""
    count = itertools.count(1)

    def note(event, details):
        changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir")
        if changes and str(details[0]).startswith(str(target)) and next(count) == moment:
            os._exit(9)

    if (child := os.fork()) == 0:
        status = 1
        try:
            sys.addaudithook(note)
            action()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_link_that_is_cut_short_is_finished_or_removed(linkable, tmp_path):
    python, empty = linkable.python, everything_in(linkable.python)
    plan = declared.plan(BuildRequest(linkable.root, str(python), flags={}), context())
    wheel = pack_editable(
        plan, metadata_of(plan, Identity(), os.environ), tmp_path / "wheel", os.environ
    )

    def link():
        shutil.rmtree(wheel.with_name("unpacked"), ignore_errors=True)
        editable.remember(plan)
        editable.install(plan, wheel, context())

    link()
    linked = everything_in(python)
    for moment in itertools.count(1):
        if not was_killed(link, moment, python.parent.parent):
            break
        if not editable.is_current(plan, None):
            link()
        assert everything_in(python) == linked
        assert was_killed(link, moment, python.parent.parent)
        clean(linkable.root, context(), ignored=False, dry_run=False)
        assert everything_in(python) == empty
        link()
    assert moment > 10


def test_a_link_without_its_list_of_files_is_made_again(linkable):
    """Version 0.1.0 wrote the .pth file first, and these last."""
    linkable.opforge("rebuild")
    linked = everything_in(linkable.python)
    for name in ("RECORD", "INSTALLER", "direct_url.json"):
        (site_packages(linkable.python) / "demo-1.0.dist-info" / name).unlink()
    linkable.opforge("rebuild")
    assert everything_in(linkable.python) == linked


def test_a_renamed_project_leaves_no_link_behind(linkable):
    empty = everything_in(linkable.python)
    linkable.opforge("rebuild")
    linkable.edit("pyproject.toml", 'name = "demo"', 'name = "second"')
    linkable.opforge("rebuild")
    assert not list(site_packages(linkable.python).glob("*demo*"))
    linkable.edit("pyproject.toml", 'name = "second"', 'name = "third"')
    linkable.opforge("clean")
    assert everything_in(linkable.python) == empty
