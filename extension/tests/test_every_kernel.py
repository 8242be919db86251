"""Small inputs that reach each CUDA kernel. `ci/gpu_check.py` runs them under compute-sanitizer."""

import itertools

import torch
from norms import (
    ADD_RMS,
    BATCH,
    BATCH_EVAL,
    FLOATS,
    GROUP,
    INSTANCE,
    LAYER,
    RMS,
    assert_matches_formula,
    channels_last,
    each,
)

from normkernels import functional

# From a thread for each row to rows that are read twice, in packs and element by element.
ROWS = [(300, 8), (70, 128), (11, 1600), (3, 37), (2, 8200), (2, 32776), (2, 8195)]
# Groups that fit in registers and that do not, likewise.
FEATURES = [(3, 16, 24), (2, 6, 19), (2, 48, 328), (1, 2, 32776), (2, 3, 8195)]
LAYOUTS = [torch.Tensor.contiguous, channels_last]


@each([LAYER, RMS, ADD_RMS])
def test_rows(norm, device):
    for shape, dtype in itertools.product(ROWS, FLOATS):
        assert_matches_formula(norm, norm.arguments(torch.randn(shape).to(device, dtype)))


@each([GROUP, INSTANCE, BATCH, BATCH_EVAL])
def test_features(norm, device):
    for shape, dtype, layout in itertools.product(FEATURES, FLOATS, LAYOUTS):
        assert_matches_formula(norm, norm.arguments(layout(torch.randn(shape).to(device, dtype))))


def test_bytes(device):
    types = torch.int8, torch.uint8
    for shape, dtype, layout in itertools.product([(3, 16, 32), (2, 6, 19)], types, LAYOUTS):
        x = layout(torch.randint(100, shape).to(device, dtype))
        mean, var = (torch.full(shape[1:2], value, device=device) for value in (-3.0, 1.0))
        output = functional.quantized_batch_norm(x, 1.0, 0, None, None, mean, var, 0.0, 1.0, 0)
        assert torch.equal(output, x + 3)
