import tomllib

import pytest

from harness import Project, opforge

IMPORTS = """
import os, subprocess, torch
from pathlib import Path
from setuptools import Extension, find_packages, setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
HERE = Path(__file__).resolve().parent
"""


class OldProject(Project):
    def create(self, code, *empty_files):
        self.write("setup.py", IMPORTS + code)
        for name in empty_files:
            self.write(name, "")

    def migrate(self, *arguments, **options):
        return opforge("migrate", self.root, "--python", self.python, *arguments, **options).output

    @property
    def document(self):
        return tomllib.loads((self.root / "pyproject.toml").read_text())

    @property
    def settings(self):
        return self.document["tool"]["opforge"]


@pytest.fixture
def old(tmp_path, target):
    """An empty folder for a setup.py project."""
    return OldProject(tmp_path / "project", target)
