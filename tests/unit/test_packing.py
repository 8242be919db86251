"""What goes into wheels and sdists, as far as that needs no compiler."""

import re
import shutil

import pytest

from harness import PROJECTS, Project
from opforge import config
from opforge.errors import ConfigError
from opforge.package import packing

DYNAMIC = """
dynamic = ["version", "dependencies", "optional-dependencies"]
[tool.setuptools.dynamic]
version.file = ".version"
dependencies.file = ["requirements.txt"]
optional-dependencies.dev.file = "dev.txt"
"""


@pytest.fixture
def project(tmp_path):
    return Project(shutil.copytree(PROJECTS / "demo", tmp_path / "demo"), None)


@pytest.fixture
def dynamic(project):
    project.edit("pyproject.toml", 'version = "1.0"', DYNAMIC)
    project.write(".version", "2.5\n")
    project.write("requirements.txt", "# Runtime\nnumpy  # arrays\n\n")
    project.write("dev.txt", "pytest")
    return project


def test_computed_requirements_join_dynamic_ones(dynamic):
    computed = packing.Metadata(requirements={None: ["torch"], "proto": ["protobuf"]})
    text = packing.core_metadata(config.load(dynamic.root), computed)
    assert "\nVersion: 2.5\n" in text
    expected = ["numpy", "torch", 'pytest; extra == "dev"', 'protobuf; extra == "proto"']
    assert re.findall("Requires-Dist: (.*)", text) == expected


def test_a_version_that_needs_the_built_package_is_explained(dynamic):
    dynamic.edit("pyproject.toml", 'file = ".version"', 'attr = "demo.__version__"')
    dynamic.write("src/demo/__init__.py", "from ._opforge import load\n__version__ = str(1)")
    with pytest.raises(ConfigError, match="name a string literal"):
        packing.version(config.load(dynamic.root))
