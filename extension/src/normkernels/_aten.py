"""What stands behind our kernels under `enable()`, for the calls that they do not serve."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _private
from ._meta import Gradients
from ._served import fit_rows

ORIGINALS = "normkernels_original"

# The operators that the five norms end in. Each has a backward operator.
_FORWARD = ("native_layer_norm", "_fused_rms_norm", "native_group_norm", "native_batch_norm")

_library: Any = torch.library.Library(ORIGINALS, "FRAGMENT")  # type: ignore[no-untyped-call]
_kernels: dict[tuple[str, str], Any] = {}


def _schema(name: str) -> Any:
    return getattr(getattr(getattr(torch.ops.aten, name, None), "default", None), "_schema", None)


def operators() -> list[str]:
    """The operators to replace: those of which this torch has both directions."""
    pairs = [(name, f"{name}_backward") for name in _FORWARD]
    return [name for pair in pairs if all(map(_schema, pair)) for name in pair]


def keep_original(name: str, key: str, report_error: Callable[[bytes], object]) -> None:
    """Makes the present kernel of ATen's operator callable as `ORIGINALS::name`."""
    schema, is_new = _schema(name), (name, key) not in _kernels
    _kernels[name, key] = torch.library.get_kernel(f"aten::{name}", key)
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))

    def original(*args: Any) -> Any:
        try:
            return _kernels[name, key].call_boxed(keys, *args)
        except Exception as error:
            report_error(str(error).encode())
            return (None,) * len(schema.returns)

    if not hasattr(getattr(torch.ops, ORIGINALS), name):
        _library.define(str(schema).removeprefix("aten::"))
        _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    if is_new:
        _library.impl(name, original, key)


def keep_rms_norm_composite() -> object:
    """Keeps rms_norm on the CPU a composite for torch.func, tracers and tensor subclasses.

    With a kernel, they would meet an operator that they have never seen there. This must come
    before that kernel, and lasts as long as the result.
    """
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    name = "_fused_rms_norm"
    if name not in operators() or _private.has_kernel(f"aten::{name}", "CPU"):
        return library
    composite = torch.library.get_kernel(f"aten::{name}", "CPU")

    def watched(usual: Any, keys: Any, input: Tensor, *args: Any) -> Any:
        return (composite if input.is_cpu else usual).call_boxed(keys, input, *args)

    def transformed(
        usual: Any, keys: Any, input: Tensor, shape: list[int], weight: Any = None, eps: Any = None
    ) -> Any:
        if input.is_cpu and fit_rows(input, shape, weight):
            return composite.call_boxed(keys, input, shape, weight, eps)[0]
        return usual.call_boxed(keys, input, shape, weight, eps)

    for operator, key, kernel in (
        (name, "PythonTLSSnapshot", watched),  # a subclass or a mode, before autograd
        (name, "Python", watched),  # the same, once it decomposes rms_norm itself
        ("rms_norm", "FuncTorchDynamicLayerFrontMode", transformed),
    ):
        usual = torch.library.get_kernel(f"aten::{operator}", key)
        library.impl(operator, functools.partial(kernel, usual), key, with_keyset=True)
    return library


def _rms_norm_backward(
    grad_output: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    rstd: Tensor,
    weight: Tensor | None,
    output_mask: Sequence[bool],
) -> Gradients:
    grad, normalized = grad_output.to(rstd.dtype), input * rstd
    grad_input = grad_weight = None
    if output_mask[0]:
        weighted = grad if weight is None else grad * weight
        dims = list(range(-len(normalized_shape), 0))
        along = (weighted * normalized).mean(dims, keepdim=True)
        grad_input = ((weighted - normalized * along) * rstd).to(input.dtype)
    if output_mask[1] and weight is not None:
        grad_weight = (grad * normalized).sum_to_size(weight.shape).to(weight.dtype)
    return grad_input, grad_weight


def _complete_rms_norm_backward() -> Any:
    """Gives `_fused_rms_norm_backward` the kernels that torch leaves out, in plain operators.

    torch never calls that operator on the CPU, but a graph recorded under `enable()` does, and its
    backward pass may come after `disable()`. So these stay.
    """
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    name = "_fused_rms_norm_backward"
    for key in ("CPU", "FuncTorchBatched") if name in operators() else ():
        if not _private.has_kernel(f"aten::{name}", key):
            library.impl(name, _rms_norm_backward, key)
    return library


_completions = _complete_rms_norm_backward()
