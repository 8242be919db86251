"""The package as it is on a platform that it has no library for."""

import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import normkernels


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs a script beside a copy of the package from which the libraries have been taken."""
    folder = tmp_path_factory.mktemp("any")
    libraries = shutil.ignore_patterns("*.so", "*.dll", "_opforge_fresh.py")
    copy = shutil.copytree(
        Path(normkernels.__file__).parent, folder / "normkernels", ignore=libraries
    )
    record = copy / "_opforge.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"libraries": []}))

    def run(script):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

    return run


def test_the_drop_ins_keep_their_accuracy_and_enable_says_that_it_cannot_help(python):
    result = python("""
        import torch, normkernels
        from torch import nn
        assert normkernels.build_info()["loaded"] == []
        layers = [nn.BatchNorm1d(4), nn.GroupNorm(2, 4), nn.InstanceNorm1d(4), nn.LayerNorm(6)]
        model, x = nn.Sequential(*layers, nn.RMSNorm(6)), torch.randn(3, 4, 6, requires_grad=True)
        def results():
            output = model(x)
            with torch.no_grad():
                without_grad = model(x)
            return output, without_grad, *torch.autograd.grad(output.sin().sum(), x)
        expected = results()
        with normkernels.enable():
            assert all(map(torch.equal, results(), expected))
        normkernels.disable()
        for layer in model:
            layer.__class__ = getattr(normkernels.nn, type(layer).__name__)
        assert all((a - b).abs().max() < 1e-4 for a, b in zip(results(), expected))
        assert normkernels.functional.rms_norm(torch.full((4,), 1e30), [4]).all()
    """)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Warning") == 1
    assert "RuntimeWarning: this build of normkernels has no compiled kernels" in result.stderr


def test_the_self_check_passes(python):
    result = python("import sys; from normkernels._selfcheck import main; sys.exit(main())")
    assert (result.returncode, result.stderr) == (0, "")
    assert "not checked: enable()" in result.stdout
