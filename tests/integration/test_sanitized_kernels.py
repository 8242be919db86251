"""normkernels' C++ tests, with the CUDA kernels on their CPU stand-in, under ASan and UBSan."""

import sysconfig
from pathlib import Path

import pytest

from harness import Project, copy_tracked, run

pytestmark = pytest.mark.slow

FLAGS = {"USE_ASAN": 1, "USE_UBSAN": 1, "USE_CUDA": 0, "NO_TEST": 0, "CXXFLAGS": "-O1"}


def test_the_sanitizers_find_nothing(tmp_path, target):
    project = Project(copy_tracked("extension", tmp_path / "extension"), target)
    project.rebuild(timeout=None, **FLAGS)
    ctest = (Path(sysconfig.get_path("scripts"), "ctest"), "--output-on-failure", "-j")
    run(*ctest, "--no-tests=error", cwd=project.info(**FLAGS)["build_dir"], timeout=None)
