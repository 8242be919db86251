"""Which package gets the generated files when distributions share a namespace."""

import pytest

from opforge.project.loading import load

PKGUTIL = '__path__ = __import__("pkgutil").extend_path(__path__, __name__)\n'
PKG_RESOURCES = "import pkg_resources\npkg_resources.declare_namespace(__name__)\n"


@pytest.mark.parametrize("declaration", [PKGUTIL, PKG_RESOURCES])
@pytest.mark.parametrize(
    ("file", "code", "package"),
    [
        ("src/demo/one/__init__.py", "from . import _C", "_demo_build"),
        ("src/demo/one/__init__.py", "from _demo_build._opforge import load", "_demo_build"),
        ("src/demo/_opforge.py", 'left_behind = "_opforge.json"', "_demo_build"),
        ("src/demo/one/__init__.py", "from .._opforge import load", "demo"),
        ("src/demo/one/__init__.py", "from demo import _opforge", "demo"),
        ("tests/conftest.py", "from demo import _opforge_fresh", "demo"),
    ],
)
def test_they_leave_a_namespace_unless_imported_from_it(project, declaration, file, code, package):
    project.write("src/demo/__init__.py", declaration)
    project.write(file, code)
    assert load(project.root).package == package


def test_headers_keep_their_path_until_the_project_moves(project):
    project.write("src/demo/__init__.py", PKGUTIL)
    project.configure(headers=["csrc/include"])
    assert load(project.root).package == "demo"
    project.write("src/demo/one.py", "from _demo_build import _opforge")
    assert load(project.root).package == "_demo_build"


def test_a_comment_declares_no_namespace(project):
    project.write("src/demo/__init__.py", f"# {PKGUTIL}")
    assert load(project.root).package == "demo"
