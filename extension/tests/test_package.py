"""What only a new process shows: importing, the self-check and the instruction set levels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import normkernels

PACKAGE = Path(normkernels.__file__).parent
LEVELS = ["baseline", "avx2", "avx512"]


def python(*args, cwd=None, **environment):
    command = [sys.executable, *args]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )


def test_import_needs_no_protobuf_and_no_compiler_stack():
    script = """
import sys
sys.modules["google"] = None
import torch, normkernels
normkernels.nn.LayerNorm(3)(torch.ones(2, 3)).sum().backward()
print(sorted({"sympy", "torch._dynamo", "opforge"} & set(sys.modules)))
normkernels.serving.LayerStatistics.from_bytes(b"")
"""
    result = python("-c", script)
    assert result.stdout == "[]\n"
    assert "ImportError: reading and writing LayerStatistics needs protobuf" in result.stderr


def test_unbuilt_sources_say_how_to_build(tmp_path):
    (tmp_path / "normkernels").mkdir()
    shutil.copy(PACKAGE / "__init__.py", tmp_path / "normkernels")
    result = python("-S", "-c", "import normkernels", PYTHONPATH=str(tmp_path), cwd=tmp_path)
    assert "ImportError: normkernels is not built" in result.stderr
    assert "nox -s rebuild" in result.stderr


def test_the_tests_refuse_another_copy(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "normkernels")
    result = python("-m", "pytest", "--collect-only", __file__, PYTHONPATH=str(tmp_path))
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "another copy" in result.stderr or "comes from a wheel" in result.stderr


def test_selfcheck_passes():
    result = python("-m", "normkernels._selfcheck")
    assert result.returncode == 0, result.stderr
    assert "matches the formulas on cpu" in result.stdout


def test_build_info_names_what_is_loaded():
    assert "normkernels._C" in normkernels.build_info()["loaded"]


@pytest.mark.parametrize("level", LEVELS[:-1])
def test_accuracy_at_a_lower_instruction_set(level, request):
    """The other tests run at the best level that this processor has."""
    if LEVELS.index(level) >= LEVELS.index(normkernels.build_info()["isa"]):
        pytest.skip(f"this processor has no level above {level}")
    tests = Path(__file__).parent
    installed = ["--installed"] if request.config.getoption("--installed") else []
    result = python(
        *("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "-k", "cpu and not decomposition"),
        *(tests / "test_accuracy.py", tests / "test_quantized.py", *installed),
        OPFORGE_ISA=level,
    )
    assert result.returncode == 0, result.stdout + result.stderr
