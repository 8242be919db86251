"""A setup.py takes its ROCm branch, where torch translates the sources."""

import json

import pytest

from harness import members
from integration.rebuilds.support import compiled

pytestmark = pytest.mark.slow

SETUP = """
import os, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

extension = CppExtension("demo._gpu", ["csrc/plain.cpp"])
if os.environ.get("FORCE_CUDA") and torch.version.hip:
    extension = CUDAExtension(
        "demo._gpu",
        ["gpu/host.cpp", "gpu/kernel.cu"],
        include_dirs=[os.path.abspath("gpu/include")],
        define_macros=[("FOR_AMD", "7")],
    )
setup(name="demo", version="1", packages=["demo"], package_dir={"": "src"},
      ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""


def test_its_rocm_branch_is_followed(project, call):
    (project.root / "pyproject.toml").unlink()
    project.write("setup.py", SETUP)
    project.write("csrc/plain.cpp", "")
    project.write("gpu/include/shared.h", "constexpr int kShared = FOR_AMD;\n")
    project.rebuild(USE_ROCM=1)

    project.write("gpu/include/factor.cuh", "constexpr int kFactor = 30;\n")
    result = project.rebuild(USE_ROCM=1)
    assert compiled(result) == ["gpu/kernel.hip"], result.output
    assert "Up to date" in project.rebuild(USE_ROCM=1).output
    (library,) = project.root.glob("src/demo/_gpu*.so")
    assert call(project, "factor", library) == 37

    record = json.loads(members(project.wheel(USE_ROCM=1))["demo/_opforge.json"])
    assert (record["variant"], record["rocm_archs"]) == ("rocm5.7", ["gfx942"])
    assert "gets no GPU code (setup.py builds none)" in project.opforge("info").output
    off = project.opforge("info", USE_ROCM=0, FORCE_CUDA=1).output
    assert "demo (cpu," in off
    assert "warning" not in off
