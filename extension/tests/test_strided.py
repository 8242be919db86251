"""The CPU kernels read permuted and sliced input where it lies, with the results of a copy."""

import pytest
import torch
import torch.nn.functional as F
from norms import INSTANCE, LAYER, LAYER_2D, RMS, assert_accurate, each, each_type, operators_called

import normkernels

ROW_VIEWS = {
    "heads": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "a slice": lambda x: torch.cat([x, x], -1)[..., 1 : x.shape[-1] + 1],
    "expanded": lambda x: x[:, :, :1].expand(x.shape),
    "reversed": lambda x: x.permute(2, 1, 0, 3).contiguous().permute(2, 1, 0, 3),
    "channels first": lambda x: x.movedim(-1, 1).contiguous().movedim(1, -1),
}


def awkward(shape, dtype, dim):
    """With a NaN, a large mean and squares that overflow, each at one index of `dim`."""
    x = torch.randn(shape).to(dtype)
    x.select(dim, 0)[0, 0] = torch.nan
    x.select(dim, 1).add_(50)
    x.select(dim, 2).mul_(torch.finfo(dtype).max / 8)
    return x


def without_a_copy(function, *args):
    with operators_called() as names:
        results = function(*args)
    assert "aten::copy_" not in names
    return results


@each_type()
@pytest.mark.parametrize("view", ROW_VIEWS)
@pytest.mark.parametrize(
    "shape", [(2, 3, 5, 3), (2, 9, 7, 37), (3, 13, 23, 96), (1, 5, 203, 70)], ids=str
)
def test_rows(view, dtype, shape):
    x = ROW_VIEWS[view](awkward(shape, dtype, 1))
    _, weight, bias = LAYER.arguments(x).values()
    for op, rest in [
        (torch.ops.normkernels.layer_norm_forward, (shape[-1:], weight, bias, 1e-5)),
        (torch.ops.normkernels.rms_norm_forward, (shape[-1:], weight, 1e-5)),
    ]:
        actual, expected = without_a_copy(op, x, *rest), op(x.contiguous(), *rest)
        torch.testing.assert_close(actual, expected, equal_nan=True, check_stride=True)


@each([LAYER, LAYER_2D, RMS])
def test_any_order_of_five_dimensions(norm):
    for order in (3, 2, 1, 0, 4), (4, 3, 2, 1, 0), (3, 4, 0, 1, 2), (0, 1, 2, 4, 3):
        tensors = norm.arguments(torch.randn(3, 4, 5, 6, 7).permute(order)).values()
        assert_accurate(norm(*tensors), norm.exact(*(tensor.double() for tensor in tensors)))


@each_type()
@pytest.mark.parametrize(
    "shape", [(2, 3, 5), (2, 19, 3, 4, 5), (1, 32, 17, 13, 11), (2, 4100, 9)], ids=str
)
def test_channels_last_instance_norm(dtype, shape):
    x = awkward(shape, dtype, 1).movedim(1, -1).contiguous().movedim(-1, 1)
    _, weight, bias = INSTANCE.arguments(x).values()
    with normkernels.enable():
        actual = without_a_copy(F.instance_norm, x, None, None, weight, bias)
    expected = torch.ops.normkernels.instance_norm(x.contiguous(), weight, bias)
    bound = 64 * torch.finfo(dtype).eps if dtype.itemsize > 2 else 4 * torch.finfo(dtype).eps
    torch.testing.assert_close(
        actual, expected, rtol=bound, atol=bound, equal_nan=True, check_stride=True
    )
