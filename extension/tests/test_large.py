"""Past 2^31 elements. A case needs 13 GB: the input, the output and a gradient."""

import pytest
import torch
from norms import BATCH, GROUP, LAYER, RMS, assert_accurate, each, each_layout, run

from normkernels import functional

pytestmark = pytest.mark.slow

# Many copies of one block. Statistics are then the block's, so its formula gives every result.
BLOCK = (4, 32, 64, 128)
COPIES = 2**31 // 2**20 + 1


def tiled(block, extra=0):
    order = sorted(range(block.dim()), key=block.stride, reverse=True)
    shape = ((COPIES + extra) * len(block), *block.shape[1:])
    large = torch.empty_permuted(shape, order, dtype=block.dtype, device=block.device)
    large.unflatten(0, (COPIES + extra, -1)).copy_(block)
    return large


def excerpt(large):
    """Some of the blocks. Only these outlive a call, so that a failure holds no memory."""
    assert large.numel() > 2**31
    return large.unflatten(0, (COPIES, -1))[[0, COPIES // 2, -2, -1]]


def run_tiled(norm, tensors):
    # The output's gradient is the input, one sample on, which saves a fourth such tensor.
    large = tiled(tensors["input"], extra=1)
    results, _ = run(norm, tensors | {"input": large[: -BLOCK[0]]}, large[1 : 1 - BLOCK[0]])
    return {
        name: excerpt(result) if result.dim() > 1 else result for name, result in results.items()
    }


def check(norm, block):
    tensors = norm.arguments(block, torch.float32)
    exact = {name: tensor.double() for name, tensor in tensors.items()}
    expected, _ = run(norm.exact, exact, block.roll(-1, 0))
    for name, actual in run_tiled(norm, tensors).items():
        times = 1 if name in ("output", "input") else COPIES
        assert_accurate(actual, (expected[name] * times).expand(actual.shape), name)


@each([LAYER, RMS])
def test_rows(norm, device):
    check(norm, torch.randn(BLOCK).to(device, torch.bfloat16))


@each([GROUP, BATCH])
@each_layout
def test_features(norm, layout, device):
    check(norm, layout(torch.randn(BLOCK).to(device, torch.bfloat16)))


@each_layout
def test_quantized(layout, device):
    block = layout(torch.randint(0, 256, BLOCK, dtype=torch.uint8, device=device))
    settings = (0.1, 128, *(torch.rand(4, BLOCK[1], device=device) + 0.5), 1e-5, 0.2, 100)
    actual = excerpt(functional.quantized_batch_norm(tiled(block), *settings))
    assert (actual == functional.quantized_batch_norm(block, *settings)).all()
