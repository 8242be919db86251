"""Which package gets the generated files when distributions share a namespace."""

import pytest

from opforge.project.loading import load

PKGUTIL = '__path__ = __import__("pkgutil").extend_path(__path__, __name__)\n'
PKG_RESOURCES = "import pkg_resources\npkg_resources.declare_namespace(__name__)\n"


@pytest.mark.parametrize("declaration", [PKGUTIL, PKG_RESOURCES])
@pytest.mark.parametrize("code", ["from . import _C", "from .._opforge import load"])
def test_they_stay_out_of_a_namespace(project, declaration, code):
    project.write("src/demo/__init__.py", declaration)
    project.write("src/demo/one/__init__.py", code)
    project.configure(headers=["csrc/include"])
    assert load(project.root).package == "_demo_build"


def test_they_go_into_a_package_beside_the_namespace(project):
    project.write("src/demo/__init__.py", PKGUTIL)
    project.write("src/own/__init__.py", "")
    project.configure(packages=["src/demo", "src/own"])
    assert load(project.root).package == "own"


def test_a_comment_declares_no_namespace(project):
    project.write("src/demo/__init__.py", f"# {PKGUTIL}")
    assert load(project.root).package == "demo"
