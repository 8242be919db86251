"""Past 2^31 elements. A case needs 13 GB: the input, its gradient, and the output."""

import pytest
import torch
from norms import BATCH, GROUP, LAYER, RMS, assert_accurate, each, each_layout, run

from normkernels import functional

pytestmark = pytest.mark.slow

# Many copies of one block. Statistics are then the block's, so its formula gives every result.
BLOCK = (4, 32, 64, 128)
COPIES = 2**31 // 2**20 + 1


def tiled(block):
    order = sorted(range(block.dim()), key=block.stride, reverse=True)
    shape = (COPIES * len(block), *block.shape[1:])
    large = torch.empty_permuted(shape, order, dtype=block.dtype, device=block.device)
    large.unflatten(0, (COPIES, -1)).copy_(block)
    assert large.numel() > 2**31
    return large


def assert_tiled(large, expected):
    blocks = large.unflatten(0, (COPIES, -1))
    for index in 0, COPIES // 2, -2, -1:
        assert_accurate(blocks[index], expected)


def check(norm, block):
    tensors = norm.arguments(block, torch.float32)
    # The input serves as the output's gradient too, which saves a fourth such tensor.
    expected, _ = run(norm.exact, {name: t.double() for name, t in tensors.items()}, block)
    large = tiled(block)
    actual, _ = run(norm, tensors | {"input": large}, large)
    for name in "output", "input":
        assert_tiled(actual.pop(name), expected[name])
    for name, gradient in actual.items():
        assert_accurate(gradient, expected[name] * COPIES, name)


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
    blocks = functional.quantized_batch_norm(tiled(block), *settings).unflatten(0, (COPIES, -1))
    expected = functional.quantized_batch_norm(block, *settings)
    assert all(torch.equal(actual, expected) for actual in blocks)
