"""Valid arguments, by name, for every operator of torch.ops.normkernels."""

import pytest
import torch

import normkernels

OPS = torch.ops.normkernels
NATIVES = [op._opname for op in normkernels.decomposition_table()]
# Each composite operator, and the native one that it calls.
COMPOSITES = {
    "layer_norm": "layer_norm_forward",
    "rms_norm": "rms_norm_forward",
    "add_rms_norm": "add_rms_norm_forward",
    "group_norm": "group_norm_forward",
    "instance_norm": "group_norm_forward",
    "batch_norm": "batch_norm_forward",
}
SHAPE = (3, 4, 2, 5)


def each_op(names):
    ops = [getattr(OPS, name).default for name in names]
    return pytest.mark.parametrize("op", ops, ids=list(names))


def sample(op, device, dtype=torch.float32, layout=torch.Tensor.contiguous):
    names = [argument.name for argument in op._schema.arguments]
    rows = "normalized_shape" in names
    quantized = op is OPS.quantized_batch_norm.default
    parameters = SHAPE[-1:] if rows else SHAPE[1:2]

    def random(shape, low=-1.0):
        return (torch.rand(shape) * 2 + low).to(device, torch.float32 if quantized else dtype)

    values = {
        **{
            name: layout(random(SHAPE)) for name in ("input", "residual", "grad_output", "grad_sum")
        },
        **{name: random(parameters) for name in ("weight", "bias", "mean", "running_mean")},
        **{name: random(parameters, low=0.5) for name in ("var", "running_var")},
        "normalized_shape": list(parameters),
        "num_groups": 2,
        "eps": 1e-5,
        "training": True,
        "output_mask": [True] * len(op._schema.returns),
        "input_scale": 0.02,
        "input_zero_point": 3,
        "output_scale": 0.05,
        "output_zero_point": -4,
        "relu": True,
    }
    if quantized:
        values["input"] = (values["input"] * 127).to(torch.int8)
    if op._opname.endswith("_backward"):
        forward = getattr(OPS, op._opname.replace("_backward", "_forward")).default
        values |= {"running_mean": None, "running_var": None}
        _, *statistics = forward(*(values[arg.name] for arg in forward._schema.arguments))
        kept = [name for name in ("mean", "rstd") if name in names]
        values |= dict(zip(kept, statistics, strict=False))
    return {name: values[name] for name in names}


def tensor_names(arguments):
    return [name for name, value in arguments.items() if torch.is_tensor(value)]


def moved(arguments, device):
    return {name: v.to(device) if torch.is_tensor(v) else v for name, v in arguments.items()}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)
