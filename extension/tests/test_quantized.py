import contextlib

import pytest
import torch
from norms import BATCH_EVAL, Decomposed, each_layout, each_type

from normkernels import functional


@pytest.fixture(autouse=True, params=["kernel", "decomposition"])
def _implementation(request):
    with Decomposed() if request.param == "decomposition" else contextlib.nullcontext():
        yield


@each_type([torch.int8, torch.uint8])
@each_layout
@pytest.mark.parametrize("shape", [(2, 5, 7, 9), (2, 67, 3, 2, 3), (9, 4), (0, 3, 2, 2)])
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("affine", [False, True])
def test_matches_the_formula(dtype, layout, shape, relu, affine, device):
    limits = torch.iinfo(dtype)
    zero_in, zero_out = limits.min + 100, limits.min + 140
    x = layout(torch.randint(limits.min, limits.max + 1, shape, dtype=dtype, device=device))
    _, mean, var, weight, bias = BATCH_EVAL.arguments(x, torch.float32).values()
    if not affine:
        weight = bias = None

    actual = functional.quantized_batch_norm(
        x, 0.05, zero_in, weight, bias, mean, var, 1e-5, 0.03, zero_out, relu
    )

    real = BATCH_EVAL.exact((x.double() - zero_in) * 0.05, mean, var.double(), weight, bias)
    expected = ((real.relu() if relu else real) / 0.03 + zero_out).clamp(limits.min, limits.max)
    assert actual.dtype == dtype
    assert x.numel() == 0 or actual.stride() == x.stride()
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=0.501)


def test_ties_round_to_even_before_the_zero_point_is_added(device):
    x = torch.tensor([[-3], [-1], [1], [3], [5]], dtype=torch.int8, device=device)
    mean, var = torch.zeros(1, device=device), torch.ones(1, device=device)
    actual = functional.quantized_batch_norm(x, 1.0, 0, None, None, mean, var, 0.0, 2.0, 1)
    assert actual.flatten().tolist() == [-1, 1, 1, 3, 3]


def test_saturates_far_beyond_int32(device):
    x = torch.tensor([[-1], [1]], dtype=torch.int8, device=device)
    mean, var = torch.zeros(1, device=device), torch.ones(1, device=device)
    actual = functional.quantized_batch_norm(x, 1.0, 0, None, None, mean, var, 0.0, 1e-20, 0)
    assert actual.flatten().tolist() == [-128, 127]
