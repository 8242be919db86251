"""Calls of torch's five functions, right and wrong, and what one of them leads to."""

import copy
import itertools
import math
import warnings
from dataclasses import dataclass, field

import torch
from norms import FLOATS

MODES = {
    "layer_norm": [{}],
    "rms_norm": [{}],
    "group_norm": [{}],
    "batch_norm": [{"training": True}, {"training": False}],
    "instance_norm": [{"use_input_stats": True}, {"use_input_stats": False}],
}
SHAPE = (3, 4, 2, 5)
SHAPES = [
    *[(), (4,), (1,), (3, 4), (1, 4), (3, 1), (1, 1), (3, 4, 5), (1, 4, 5), (3, 1, 5), (3, 4, 1)],
    *[(1, 2, 1), SHAPE, (1, 4, 2, 5), (3, 1, 2, 5), (3, 4, 1, 5), (3, 4, 2, 1), (3, 4, 1, 1)],
    *[(1, 4, 1, 5), (3, 1, 1, 1), (2, 4, 2, 3, 2), (2, 4, 1, 1, 1), (2, 2, 2, 2, 2, 2)],
    *[(0, 4), (0, 4, 5), (3, 0, 5), (3, 4, 0), (0, 4, 2, 5)],
]
ODD_VALUES = {
    "eps": [0, 0.0, 1, -1e-3, math.inf, math.nan, None, True, "0.1", torch.tensor(0.1)],
    "momentum": [0, 1, 1.5, -0.5, None, torch.tensor(0.3)],
    "training": [0, 1, None],
    "use_input_stats": [0, 1, None],
    "num_groups": [1, 4, 3, 8, 0, -2, None, 2.0, True, torch.tensor(2)],
    "normalized_shape": [
        *[
            5,
            (5,),
            torch.Size([5]),
            range(5, 6),
            [5.0],
            ["5"],
            [torch.tensor(5)],
            torch.tensor([5]),
        ],
        *[None, [], [4], [-5], [2, 5], list(SHAPE), [1, *SHAPE]],
    ],
}
ODD_TENSORS = {
    "absent": lambda t: None,
    "a number": lambda t: 1.0,
    "shorter": lambda t: t[1:],
    "one value": lambda t: t[:1],
    "a scalar": lambda t: t.sum(),
    "a row": lambda t: t[None],
    "a column": lambda t: t[:, None],
    "gapped": lambda t: torch.stack([t, t], -1)[..., 0],
    "negated lazily": lambda t: torch._neg_view(-t),
    "on another device": lambda t: t.to("meta"),
    "a leaf": lambda t: t.requires_grad_(),
    "infinite": lambda t: t.index_fill(0, torch.tensor(0), math.inf),
    **{str(dtype): lambda t, dtype=dtype: t.to(dtype) for dtype in (*FLOATS[1:], torch.int64)},
}


def arguments(name, mode, x, parameter_type=None):
    rows = name in ("layer_norm", "rms_norm")
    shape = x.shape[-1:] if rows else x.shape[1:2]
    names = ["weight"] if name == "rms_norm" else ["weight", "bias"]
    result = {"input": x, "eps": 0.01, **mode}
    if rows:
        result["normalized_shape"] = list(shape)
    elif name == "group_norm":
        result["num_groups"] = 2 if sum(shape) % 2 == 0 else 1
    else:
        names += ["running_mean", "running_var"]
        result["momentum"] = 0.3
    return result | {n: (torch.rand(shape) + 0.5).to(parameter_type or x.dtype) for n in names}


def views(shape):
    """Tensors of this shape with their dimensions in many orders, dense and not."""
    dims = list(range(len(shape)))
    orders = itertools.permutations(dims)
    if len(dims) > 4:
        orders = dims, dims[::-1], [0, *dims[2:], 1], [1, 0, *dims[2:]]
    for order in orders:
        stored, back = [shape[dim] for dim in order], [order.index(dim) for dim in dims]
        yield torch.randn(stored).permute(back)
        if dims and order[0] == 0:
            yield torch.randn(*stored, 2)[..., 0].permute(back)
            yield torch.randn(*stored[:-1], stored[-1] + 1)[..., 1:].permute(back)
            yield torch.randn(1, *stored[1:]).expand(stored).permute(back)


def layouts(name, mode):
    for x in itertools.chain.from_iterable(map(views, SHAPES)):
        yield f"{list(x.shape)} with strides {x.stride()}", arguments(name, mode, x)


def types(name, mode):
    for data in *FLOATS, torch.int64, torch.complex64:
        for parameters in *FLOATS, data:
            given = arguments(name, mode, (torch.randn(SHAPE) * 3).to(data), parameters)
            yield f"{data} with {parameters}", given
            for absent in ("weight", "bias"), ("running_mean", "running_var"):
                without = {key: None for key in absent if key in given}
                yield f"{data} with {parameters}, without {absent}", given | without


def odd_arguments(name, mode):
    for dtype in torch.float32, torch.bfloat16:
        usual = arguments(name, mode, torch.randn(SHAPE).to(dtype))
        for key, value in usual.items():
            for odd in ODD_VALUES.get(key, []):
                yield f"{dtype}, {key}={odd!r}", usual | {key: odd}
            for label, change in ODD_TENSORS.items() if torch.is_tensor(value) else []:
                yield f"{dtype}, {key} is {label}", usual | {key: change(value.clone())}


@dataclass
class Outcome:
    error: Exception | None = None
    tensors: dict = field(default_factory=dict)  # the output, buffers and gradients, by name


def outcome(function, given):
    given = {
        name: value if name == "input" and torch.is_tensor(value) else copy.deepcopy(value)
        for name, value in given.items()
    }
    leaves = {}
    for name in "input", "weight", "bias":
        if torch.is_tensor(tensor := given.get(name)) and tensor.is_floating_point():
            leaves[name] = given[name] = tensor.detach().requires_grad_()
    result = Outcome(
        tensors={n: t for n, t in given.items() if "running" in n and torch.is_tensor(t)}
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            output = result.tensors["output"] = function(**given)
        if output.requires_grad and output.is_cpu:
            grad = torch.arange(output.numel()).view(output.shape).sin().to(output.dtype)
            gradients = torch.autograd.grad(output, list(leaves.values()), grad, allow_unused=True)
            result.tensors |= {f"{n} gradient": g for n, g in zip(leaves, gradients, strict=True)}
    except Exception as error:
        result.error = error
    return result
