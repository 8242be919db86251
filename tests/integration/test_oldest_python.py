"""The tool under Python 3.10, and a target with Python 3.9 and torch 2.1, from conda-forge."""

import os

import pytest

from harness import REPOSITORY, context, need, run
from opforge.toolchain import downloads

pytestmark = pytest.mark.slow

SOURCE = """#include <torch/extension.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", [](at::Tensor x) { return x * 2; }); }
"""
SETUP_PY = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
extension = CppExtension("old._C", ["old.cpp"], extra_compile_args=["-std=c++14", "-O0", "-g0"])
setup(name="old", version="1", packages=["old"], ext_modules=[extension],
      cmdclass={"build_ext": BuildExtension})
"""


def conda_python(tmp_path_factory, *packages):
    need("micromamba")
    prefix = tmp_path_factory.mktemp("conda") / "env"
    downloads.install_from_conda("Python", prefix, [*packages, "pip"], context().environ)
    return prefix / "bin/python"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    found = conda_python(tmp_path_factory, "python=3.10")
    run(found, "-m", "pip", "install", f"{REPOSITORY}[proto,release]")
    return found


def test_the_command_and_the_backend(python, demo, tmp_path):
    for expected in ("Built", "Up to date"):
        command = ("rebuild", "--no-link", "--python", demo.python)
        assert expected in run(python, "-m", "opforge", *command, cwd=demo.root).stdout
    script = f"from opforge import backend; backend.build_sdist({str(tmp_path)!r})"
    run(python, "-c", script, cwd=demo.root)
    assert os.listdir(tmp_path)


def test_an_install_for_the_oldest_target(python, demo, tmp_path_factory):
    target = conda_python(tmp_path_factory, "python=3.9", "pytorch=2.1=cpu_generic*", "numpy<2")
    files = {"setup.py": SETUP_PY, "old.cpp": SOURCE, "old/__init__.py": "import torch"}
    for name, text in files.items():
        demo.write(f"other/{name}", text)
    run(python, "-m", "opforge", "install", demo.root / "other", "--python", target)
    run(target, "-c", "import torch; from old._C import twice; assert twice(torch.ones(1)) == 2")
