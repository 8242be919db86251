"""A fault written into normkernels' C++ kernels cannot get past its Python tests."""

import re

import pytest

from harness import Project, copy_tracked, run

pytestmark = pytest.mark.slow


def test_the_tests_refuse_the_old_build_and_fail_on_the_new_one(tmp_path, own_target):
    project = Project(copy_tracked("extension", tmp_path / "extension"), own_target)
    flags = {"NO_TEST": "1", "USE_CUDA": "0"}
    selection = ("tests/test_accuracy.py", "-k", "ordinary and kernel and float64")

    def rebuild_and_test(expect):
        return project.opforge("test", "--", *selection, expect=expect, **flags).output

    passed = re.search(r"(\d+) passed", rebuild_and_test(expect=0))[1]

    # Doubling eps moves a result by about 5e-6 of itself.
    for source in project.root.glob("csrc/cpu/**/*.cpp"):
        source.write_text(re.sub(r"\bproblem_?\.eps\b", r"(2 * \g<0>)", source.read_text()))
    (python,) = project.root.glob("build/**/tests-*/bin/python")
    stale = run(python, "-m", "pytest", *selection, cwd=project.root, expect=4)
    assert "the build is older than" in stale.output

    assert f"{passed} failed" in rebuild_and_test(expect=1)
