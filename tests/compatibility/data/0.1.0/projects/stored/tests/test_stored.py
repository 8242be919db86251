from pathlib import Path

import torch
from stored import _opforge_fresh, _ops


def test_scale():
    _opforge_fresh.check(Path(__file__).parent.parent)
    assert _ops.scale(torch.ones(1)).item() == 2
