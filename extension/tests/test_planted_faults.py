"""The accuracy tests can fail: each of these small mistakes is caught."""

import pytest
import torch
from norms import BATCH, LAYER, Decomposed, assert_matches_formula
from samples import OPS

import normkernels

TABLE = normkernels.decomposition_table()
LAYER_FORWARD = OPS.layer_norm_forward.default
BATCH_BACKWARD = OPS.batch_norm_backward.default


def variance_from_raw_moments(input, shape, weight, bias, eps):
    mean = input.mean(-1, keepdim=True)
    rstd = (input.square().mean(-1, keepdim=True) - mean.square() + eps).rsqrt()
    return (input - mean) * rstd * weight + bias, mean.squeeze(-1), rstd.squeeze(-1)


def forgets_that_it_is_training(*args):
    *tensors, _, mask = args
    return TABLE[BATCH_BACKWARD](*tensors, False, mask)


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_kernel_that_cancels_at_a_large_mean():
    ordinary, shifted = (LAYER.arguments(torch.randn(5, 37) + mean) for mean in (0, 1e3))
    assert_matches_formula(LAYER, shifted)
    with torch.library._scoped_library("normkernels", "IMPL") as library:
        library.impl(LAYER_FORWARD, variance_from_raw_moments, "CPU")
        assert_matches_formula(LAYER, ordinary)
        with pytest.raises(AssertionError, match="output: Tensor-likes are not close"):
            assert_matches_formula(LAYER, shifted)


def test_decomposition_that_drops_a_term():
    tensors = BATCH.arguments(torch.randn(3, 6, 37))
    with Decomposed():
        assert_matches_formula(BATCH, tensors)
    with (
        Decomposed(TABLE | {BATCH_BACKWARD: forgets_that_it_is_training}),
        pytest.raises(AssertionError, match="input: Tensor-likes are not close"),
    ):
        assert_matches_formula(BATCH, tensors)
