"""Checks an installed normkernels: `python -m normkernels._selfcheck`.

Every operator runs against its formula in float64, on the CPU and on a GPU if there is one.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import normkernels

OPS = torch.ops.normkernels
EPS = 1e-5
SHAPE = (3, 6, 5, 7)
ROW, CHANNELS = SHAPE[2:], SHAPE[1]
# Relative to the largest value of a result.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}

Function = Callable[..., Any]


def standardized(x: Tensor, *dims: int) -> Tensor:
    centered = x - x.mean(dims, keepdim=True)
    return centered / (centered.square().mean(dims, keepdim=True) + EPS).sqrt()


def rms_scaled(x: Tensor) -> Tensor:
    return x / (x.square().mean((2, 3), keepdim=True) + EPS).sqrt()


def per_channel(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x * weight.view(-1, 1, 1) + bias.view(-1, 1, 1)


# A composite operator: (its arguments' shapes, a call, its formula, the natives that it runs).
CASES: dict[str, tuple[list[Any], Function, Function, str]] = {
    "layer_norm": (
        [SHAPE, ROW, ROW],
        lambda x, w, b: OPS.layer_norm(x, ROW, w, b, EPS),
        lambda x, w, b: standardized(x, 2, 3) * w + b,
        "layer_norm_forward layer_norm_backward",
    ),
    "rms_norm": (
        [SHAPE, ROW],
        lambda x, w: OPS.rms_norm(x, ROW, w, EPS),
        lambda x, w: rms_scaled(x) * w,
        "rms_norm_forward rms_norm_backward",
    ),
    "add_rms_norm": (
        [SHAPE, SHAPE, ROW],
        lambda x, r, w: torch.cat(OPS.add_rms_norm(x, r, ROW, w, EPS)),
        lambda x, r, w: torch.cat([rms_scaled(x + r) * w, x + r]),
        "add_rms_norm_forward rms_norm_backward",
    ),
    "group_norm": (
        [SHAPE, CHANNELS, CHANNELS],
        lambda x, w, b: OPS.group_norm(x, 2, w, b, EPS),
        lambda x, w, b: per_channel(standardized(x.reshape(len(x), 2, -1), 2).view(SHAPE), w, b),
        "group_norm_forward group_norm_backward",
    ),
    "instance_norm": (
        [SHAPE, CHANNELS, CHANNELS],
        lambda x, w, b: OPS.instance_norm(x, w, b, EPS),
        lambda x, w, b: per_channel(standardized(x, 2, 3), w, b),
        "group_norm_forward group_norm_backward",
    ),
    "batch_norm": (
        [SHAPE, CHANNELS, CHANNELS],
        lambda x, w, b: OPS.batch_norm(x, None, None, w, b, EPS),
        lambda x, w, b: per_channel(standardized(x, 0, 2, 3), w, b),
        "batch_norm_forward batch_norm_backward",
    ),
}


def with_gradients(function: Function, inputs: list[Tensor], grad: Tensor) -> list[Tensor]:
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    output = function(*inputs)
    # A scalar loss, because passing `grad` itself makes torch import sympy, which takes seconds.
    loss = (output * grad[: len(output)].to(output)).sum()
    return [output.detach(), *torch.autograd.grad(loss, inputs)]


def check_floats(device: str) -> Iterator[str]:
    layouts = (torch.contiguous_format, torch.channels_last)
    for name, dtype, layout in itertools.product(CASES, TOLERANCES, layouts):
        shapes, call, formula, _ = CASES[name]
        inputs = [(torch.randn(shape) + 1).to(dtype) for shape in shapes]
        inputs[0] = inputs[0].contiguous(memory_format=layout)
        grad = torch.randn(2 * SHAPE[0], *SHAPE[1:]).to(dtype)
        actual = with_gradients(call, [tensor.to(device) for tensor in inputs], grad)
        expected = with_gradients(formula, [tensor.double() for tensor in inputs], grad)
        for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
            error = float((got.cpu() - want).abs().max() / want.abs().max())
            if not error <= TOLERANCES[dtype]:
                what = f"gradient {index}" if index else "output"
                yield f"{name} on {device}, {dtype}, {layout}: {what} is off by {error:.2g}"


def check_quantized(device: str) -> Iterator[str]:
    for dtype, zero in (torch.int8, -3), (torch.uint8, 120):
        limits = torch.iinfo(dtype)
        input = torch.randint(limits.min, limits.max + 1, SHAPE, dtype=dtype)
        tensors = torch.rand(4, CHANNELS) + 0.5
        weight, bias, mean, var = tensors.double()
        scale = weight / (var + EPS).sqrt()
        real = per_channel((input.double() - zero) * 0.1, scale, bias - mean * scale)
        expected = (real.relu() / 0.05 + zero).clamp(max=limits.max)
        actual = OPS.quantized_batch_norm(
            input.to(device), 0.1, zero, *tensors.to(device), EPS, 0.05, zero, True
        )
        if not (error := float((actual.cpu() - expected).abs().max())) <= 0.501:
            yield f"quantized_batch_norm on {device}, {dtype}: off by {error:.2g} steps"


def check_drop_ins(is_compiled: bool) -> Iterator[str]:
    x = torch.randn(SHAPE) + 1e5  # on which torch's own kernel is less accurate than this asks
    outputs = {"functional": normkernels.functional.layer_norm(x, ROW)}
    if is_compiled:
        with normkernels.enable():
            outputs["enable()"] = torch.nn.functional.layer_norm(x, ROW)
    else:
        print("not checked: enable(), as this build has no compiled code")
    for way, output in outputs.items():
        if not (error := float((output - standardized(x.double(), 2, 3)).abs().max())) <= 1e-5:
            yield f"layer_norm through {way} is off by {error:.2g}"


def check_coverage() -> Iterator[str]:
    checked = {"quantized_batch_norm", "_normalize_rows", "_normalize_planes", *CASES}
    checked.update(*(case[3].split() for case in CASES.values()))
    names = torch._C._dispatch_get_all_op_names()
    present = {name.partition("::")[2] for name in names if name.startswith("normkernels::")}
    yield from (f"{name} is missing" for name in sorted(checked - present))
    yield from (f"{name} has no check" for name in sorted(present - checked))


def check_files() -> Iterator[str]:
    package = Path(normkernels.__file__).parent
    for name in (
        "include/normkernels/layer.h",
        "include/normkernels/ops.h",
        "proto/statistics.proto",
    ):
        if not (package / name).is_file():
            yield f"{package / name} is missing"
    layer = normkernels.serving.LayerStatistics.from_module(torch.nn.GroupNorm(2, CHANNELS))
    try:
        if layer.from_bytes(layer.to_bytes()).to_bytes() != layer.to_bytes():
            yield "LayerStatistics changed on its way through protobuf"
    except ImportError:
        print("not checked: LayerStatistics, as protobuf is not installed")


def main() -> int:
    torch.manual_seed(0)
    info = normkernels.build_info()
    devices = ["cpu"]
    if "normkernels._C_cuda" in info["loaded"] and torch.cuda.is_available():
        devices.append("cuda")
    failures = [*check_coverage(), *check_files(), *check_drop_ins(bool(info["libraries"]))]
    for device in devices:
        failures += [*check_floats(device), *check_quantized(device)]
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    if not failures:
        print(f"normkernels {info['version']} matches the formulas on {' and '.join(devices)}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
