"""Each normalization in one form, its formula in float64, and the comparison of the two."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import normkernels
from normkernels import functional

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
EPS = 1e-5
CONSTANTS = {"mean", "var"}  # arguments without a gradient


def standardized(x, dims, eps):
    centered = x - x.mean(dims, keepdim=True)
    centered = centered - centered.mean(dims, keepdim=True)
    return centered / (centered.square().mean(dims, keepdim=True) + eps).sqrt()


def rms_scaled(x, eps):
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt()


def affine(x, weight, bias):
    return x * (1 if weight is None else weight) + (0 if bias is None else bias)


def per_channel(x, weight, bias):
    return affine(x.movedim(1, -1), weight, bias).movedim(-1, 1)


def groups(x):
    return 2 if x.shape[1] % 2 == 0 else 1


def in_parts(x, parts, eps):
    rows = x.reshape(len(x), parts, math.prod(x.shape[1:]) // parts)
    return standardized(rows, 2, eps).reshape(x.shape)


def add_rms_formula(x, residual, weight, eps, dtype):
    total = x + residual
    total = total + (total.to(dtype) - total).detach()  # the rounded sum is what is normalized
    return torch.stack([affine(rms_scaled(total, eps), weight, None), total])


@dataclass(frozen=True)
class Norm:
    """`call` and `formula` take the input, then the tensors that `extras` names, then eps."""

    name: str
    extras: tuple[str, ...]
    call: Callable
    formula: Callable  # also takes the type of the data
    trailing: int = 0  # how many dimensions a row has; 0 for a norm with channels

    def arguments(self, x, parameter_type=None):
        """Random tensors to go with the input, by name and in order."""
        shape = x.shape[-self.trailing :] if self.trailing else x.shape[1:2]
        tensors = {"input": x}
        for name in self.extras:
            if name == "residual":
                tensors[name] = torch.randn(x.shape).to(x)
            else:
                values = torch.rand(shape) + 0.5 if name == "var" else torch.randn(shape)
                tensors[name] = values.to(x.device, parameter_type or x.dtype)
        return tensors

    def __call__(self, *tensors):
        return self.call(*tensors, EPS)

    def exact(self, *tensors):
        return self.formula(*tensors, EPS, torch.float64)


AFFINE = ("weight", "bias")
LAYER = Norm(
    "layer",
    AFFINE,
    lambda x, w, b, eps: functional.layer_norm(x, x.shape[-1:], w, b, eps),
    lambda x, w, b, eps, _: affine(standardized(x, -1, eps), w, b),
    trailing=1,
)
LAYER_2D = Norm(
    "layer_2d",
    AFFINE,
    lambda x, w, b, eps: functional.layer_norm(x, x.shape[-2:], w, b, eps),
    lambda x, w, b, eps, _: affine(standardized(x, (-2, -1), eps), w, b),
    trailing=2,
)
RMS = Norm(
    "rms",
    ("weight",),
    lambda x, w, eps: functional.rms_norm(x, x.shape[-1:], w, eps),
    lambda x, w, eps, _: affine(rms_scaled(x, eps), w, None),
    trailing=1,
)
ADD_RMS = Norm(
    "add_rms",
    ("residual", "weight"),
    lambda x, r, w, eps: torch.stack(functional.add_rms_norm(x, r, x.shape[-1:], w, eps)),
    add_rms_formula,
    trailing=1,
)
GROUP = Norm(
    "group",
    AFFINE,
    lambda x, w, b, eps: functional.group_norm(x, groups(x), w, b, eps),
    lambda x, w, b, eps, _: per_channel(in_parts(x, groups(x), eps), w, b),
)
INSTANCE = Norm(
    "instance",
    AFFINE,
    lambda x, w, b, eps: functional.instance_norm(x, weight=w, bias=b, eps=eps),
    lambda x, w, b, eps, _: per_channel(in_parts(x, x.shape[1], eps), w, b),
)
BATCH = Norm(
    "batch",
    AFFINE,
    lambda x, w, b, eps: functional.batch_norm(x, None, None, w, b, True, eps=eps),
    lambda x, w, b, eps, _: per_channel(standardized(x, (0, *range(2, x.dim())), eps), w, b),
)
BATCH_EVAL = Norm(
    "batch_eval",
    ("mean", "var", *AFFINE),
    lambda x, m, v, w, b, eps: functional.batch_norm(x, m, v, w, b, eps=eps),
    lambda x, m, v, w, b, eps, _: per_channel(
        per_channel(per_channel(x, None, -m), (v + eps).rsqrt(), None), w, b
    ),
)
NORMS = [LAYER, LAYER_2D, RMS, ADD_RMS, GROUP, INSTANCE, BATCH, BATCH_EVAL]


def each(norms=NORMS):
    return pytest.mark.parametrize("norm", norms, ids=lambda norm: norm.name)


def each_type(dtypes=FLOATS):
    return pytest.mark.parametrize("dtype", dtypes, ids=lambda dtype: str(dtype)[6:])


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


each_layout = pytest.mark.parametrize(
    "layout", [torch.Tensor.contiguous, channels_last], ids=["contiguous", "channels_last"]
)


class Decomposed(TorchDispatchMode):
    """Runs each native operator's decomposition in place of its kernel."""

    def __init__(self, table=None):
        super().__init__()
        self.table = table or normkernels.decomposition_table()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return self.table.get(func, func)(*args, **kwargs or {})


@contextlib.contextmanager
def operators_called():
    """Gives a list that, after the block, has the name of each operator that the block called."""
    names = []
    with torch.autograd.profiler.profile() as profile:
        yield names
    names += [event.name for event in profile.function_events]


def as_ours(model):
    """Gives the model's norms the classes of `normkernels.nn`, in place."""
    for module in model.modules():
        module.__class__ = getattr(normkernels.nn, type(module).__name__, type(module))
    return model


def run(function, tensors, grad=None, wanted=None):
    """The output and gradients of a call, by name, and the output gradient that was used."""
    leaves = {name: None if t is None else t.detach() for name, t in tensors.items()}
    wanted = [n for n in wanted or leaves if leaves[n] is not None and n not in CONSTANTS]
    for name in wanted:
        leaves[name].requires_grad_()
    output = function(*leaves.values())
    grad = torch.randn(output.shape) if grad is None else grad
    grad = grad.to(output)
    gradients = torch.autograd.grad(output, [leaves[name] for name in wanted], grad)
    return {"output": output.detach(), **dict(zip(wanted, gradients, strict=True))}, grad


def assert_accurate(actual, expected, name="result", scale=0.0):
    """Within one unit of the result's type, plus rounding in the arithmetic's type.

    `scale` is the size of the terms that make the result, where they cancel.
    """
    arithmetic = torch.float64 if actual.dtype == torch.float64 else torch.float32
    largest = float(expected.abs().max()) if expected.numel() else 0.0
    kind = torch.finfo(actual.dtype)
    torch.testing.assert_close(
        actual.cpu().double(),
        expected.cpu(),
        rtol=kind.eps,
        atol=32 * torch.finfo(arithmetic).eps * max(largest, scale) + kind.tiny * kind.eps,
        msg=lambda message: f"{name}: {message}",
    )


def assert_matches_formula(norm, tensors, wanted=None, scale=0.0):
    """Compares the output and every gradient with the formula, and returns them."""
    dtype = tensors["input"].dtype
    actual, grad = run(norm, tensors, wanted=wanted)
    exact = {name: None if t is None else t.cpu().double() for name, t in tensors.items()}
    expected, _ = run(lambda *args: norm.formula(*args, EPS, dtype), exact, grad, wanted)
    assert actual["output"].dtype == dtype
    for name in expected:
        assert_accurate(actual[name], expected[name], name, scale)
    return actual
