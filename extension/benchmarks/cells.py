"""What is timed: each operator on shapes from real models, by four contenders."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F

from normkernels import functional

Call = Callable[[], object]
Function = Callable[..., Any]

TOKENS = [(1, 768), (16, 4096), (128, 768), (1024, 1024), (256, 8192), (8192, 768), (8192, 4096)]
RESNET_50 = [(16, 64, 112, 112), (16, 512, 28, 28), (16, 2048, 7, 7)]
U_NET = [(2, 320, 64, 64), (2, 640, 32, 32), (2, 1280, 8, 8)]
SHAPES: dict[str, list[Any]] = {
    "layer_norm": TOKENS,
    "rms_norm": TOKENS,
    "add_rms_norm": TOKENS,
    "batch_norm_train": RESNET_50,
    "batch_norm_eval": RESNET_50,
    "group_norm": U_NET,
    "instance_norm": U_NET,
    "quantized_batch_norm": RESNET_50,
}
EPS = 1e-5
SCALE, ZERO_POINT = 0.05, 128


@dataclass(frozen=True)
class Cell:
    operator: str
    shape: tuple[int, ...]
    channels_last: bool
    dtype: str
    backward: bool
    threads: int

    @property
    def is_large(self) -> bool:
        """Below 64K elements, a cell times the call and not the kernel."""
        return math.prod(self.shape) >= 1 << 16

    @property
    def is_torchs(self) -> bool:
        """Whether torch has this operator, so that `enable()` reaches it."""
        return self.operator not in ("add_rms_norm", "quantized_batch_norm")

    @property
    def shape_name(self) -> str:
        return "x".join(map(str, self.shape)) + (" NHWC" if self.channels_last else "")

    @property
    def name(self) -> str:
        passes = "backward" if self.backward else "forward"
        return f"{self.operator}/{self.shape_name}/{self.dtype}/{passes}/threads={self.threads}"


def all_cells(most_threads: int) -> Iterator[Cell]:
    for threads, operator in itertools.product(sorted({1, most_threads}), SHAPES):
        quantized = operator == "quantized_batch_norm"
        for shape, channels_last, dtype, backward in itertools.product(
            SHAPES[operator],
            [False] if SHAPES[operator] is TOKENS else [False, True],
            ["uint8"] if quantized else ["float32", "bfloat16", "float16"],
            [False] if quantized else [False, True],
        ):
            yield Cell(operator, shape, channels_last, dtype, backward, threads)


def _float_function(operator: str, library: ModuleType, channels: int) -> Function:
    """The operator as a function of (input, weight, bias or residual, mean, var)."""
    shape = (channels,)

    def add_rms_norm(x: Any, weight: Any, residual: Any, *_: Any) -> Any:
        if library is functional:
            return functional.add_rms_norm(x, residual, shape, weight, EPS)
        total = x + residual
        return F.rms_norm(total, shape, weight, EPS), total

    functions: dict[str, Function] = {
        "layer_norm": lambda x, w, b, m, v: library.layer_norm(x, shape, w, b, EPS),
        "rms_norm": lambda x, w, b, m, v: library.rms_norm(x, shape, w, EPS),
        "add_rms_norm": add_rms_norm,
        "batch_norm_train": lambda x, w, b, m, v: library.batch_norm(x, m, v, w, b, True),
        "batch_norm_eval": lambda x, w, b, m, v: library.batch_norm(x, m, v, w, b, False),
        "group_norm": lambda x, w, b, m, v: library.group_norm(x, 32, w, b, EPS),
        "instance_norm": lambda x, w, b, m, v: library.instance_norm(x, None, None, w, b),
    }
    return functions[operator]


def _quantized_formula(x: Any, weight: Any, bias: Any, mean: Any, var: Any) -> Any:
    y = F.batch_norm((x.float() - ZERO_POINT) * SCALE, mean, var, weight, bias, False)
    return (torch.round(y / SCALE) + ZERO_POINT).clamp(0, 255).to(torch.uint8)


def _quantized_calls(x: torch.Tensor) -> dict[str, Call]:
    parameters = [torch.rand(x.shape[1]) + 0.5 for _ in range(4)]
    with warnings.catch_warnings(action="ignore"):  # torch's quantized tensors are deprecated
        quantized = torch.quantize_per_tensor(x, SCALE, ZERO_POINT, torch.quint8)
    integers = quantized.int_repr()
    rest: Any = (*parameters, EPS, SCALE, ZERO_POINT)
    return {
        "ours": partial(functional.quantized_batch_norm, integers, SCALE, ZERO_POINT, *rest),
        "aten": partial(torch.quantized_batch_norm, quantized, *rest),
        "compile": partial(torch.compile(_quantized_formula, dynamic=False), integers, *parameters),
        "copy": integers.clone,
    }


def contenders(cell: Cell) -> dict[str, Call]:
    """Calls of normkernels, ATen, torch.compile of the ATen call, and a copy, on the same data."""
    torch.compiler.reset()
    torch.set_num_threads(cell.threads)
    torch.manual_seed(0)
    x = torch.randn(cell.shape)
    if cell.channels_last:
        x = x.contiguous(memory_format=torch.channels_last)
    if cell.operator == "quantized_batch_norm":
        return _quantized_calls(x)

    x = x.to(getattr(torch, cell.dtype))
    channels = cell.shape[1]
    weight, bias, mean, var = (torch.rand(channels, dtype=x.dtype) + 0.5 for _ in range(4))
    fused = cell.operator == "add_rms_norm"
    arguments = (x, weight, torch.randn_like(x) if fused else bias, mean, var)
    aten = _float_function(cell.operator, F, channels)
    functions = {
        "ours": _float_function(cell.operator, functional, channels),
        "aten": aten,
        "compile": torch.compile(aten, dynamic=False),
    }
    calls: dict[str, Call] = {name: partial(f, *arguments) for name, f in functions.items()}
    if cell.backward:
        leaves = [t.requires_grad_() for t in arguments[: 2 if cell.operator == "rms_norm" else 3]]
        grads = [torch.randn_like(x) for _ in range(2 if fused else 1)]

        def with_backward(forward: Callable[[], Any]) -> object:
            return torch.autograd.grad(forward(), leaves, grads)

        calls = {name: partial(with_backward, call) for name, call in calls.items()}
    return calls | {"copy": x.detach().clone}
