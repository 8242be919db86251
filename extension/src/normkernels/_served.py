"""`functional` on our kernels. Each function returns None for a call that is left to torch.

That is every call that torch might refuse, or answer with other strides or other effects, and
every call on tensors that something else is watching.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from . import _layouts, _native, _private
from ._meta import FLOATS, Shape, statistic_type

_ORDINARY: tuple[type, ...] = (Tensor, torch.nn.Parameter)
_SEQUENCES = (tuple, list, torch.Size)
_NUMBERS = (float, int)


def are_plain(input: Any, *others: Any) -> bool:
    """Whether these are torch's own tensors, in no trace that must do without our operators."""
    types = _ORDINARY
    if type(input) not in types or is_compiling():
        types += _private.traced_types
        if type(input) not in types or torch.onnx.is_in_onnx_export():
            return False
    for tensor in others:
        if tensor is not None and type(tensor) not in types:
            return False
    return _private.is_complete and not _private.is_tracing()


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _fit(input: Tensor, shape: Shape, *parameters: Tensor | None) -> bool:
    """Whether the kernels take this input with these parameters, which should have `shape`."""
    given = [parameter for parameter in parameters if parameter is not None]
    dtype = given[0].dtype if given else input.dtype
    return (
        input.dtype in FLOATS
        and dtype in (input.dtype, statistic_type(input))
        and all(
            _is_dense(p) and p.dtype == dtype and p.device == input.device and p.shape == shape
            for p in given
        )
    )


def fit_rows(input: Tensor, shape: Shape, *parameters: Tensor | None) -> bool:
    return (
        _is_dense(input)
        and len(shape) > 0
        and all(isinstance(size, int | torch.SymInt) for size in shape)
        and input.shape[-len(shape) :] == tuple(shape)
        and _fit(input, tuple(shape), *parameters)
    )


def _fit_channels(input: Tensor, *parameters: Tensor | None) -> bool:
    return (
        are_plain(input, *parameters)
        and _is_dense(input)
        and input.dim() >= 2
        and input.numel() != 0  # versions of torch differ on empty inputs
        and _fit(input, input.shape[1:2], *parameters)
    )


def _on_rows(native: Callable[..., Any], *args: Any) -> Tensor | None:
    """`args` are the input, the normalized shape, the parameters and eps."""
    if is_compiling():
        return native(*args)[0] if fit_rows(*args[:-1]) else None
    # The kernel checks all this too, and for one row a check in Python would take as long as it.
    try:
        return native(*args)[0]  # type: ignore[no-any-return]
    except (RuntimeError, TypeError):
        if fit_rows(*args[:-1]):
            raise
    return None


def layer_norm(
    input: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor | None:
    if type(shape) in _SEQUENCES and type(eps) in _NUMBERS and are_plain(input, weight, bias):
        return _on_rows(_native.layer_norm_forward, input, shape, weight, bias, eps)
    return None


def _is_plain_rms_norm(input: Tensor, shape: Shape, weight: Tensor | None, eps: Any) -> bool:
    return (
        type(shape) in _SEQUENCES
        and (eps is None or type(eps) in _NUMBERS)
        and are_plain(input, weight)
        and _is_dense(input)
    )


def rms_norm(
    input: Tensor, shape: Shape, weight: Tensor | None, eps: float | None
) -> Tensor | None:
    if not _is_plain_rms_norm(input, shape, weight, eps):
        return None
    if not is_compiling() and _layouts.has_unclear_order(input):
        return None
    output = _on_rows(_native.rms_norm_forward, input, shape, weight, eps)
    if output is None or (order := _layouts.for_rms_norm(input)) is None:
        return output
    return _layouts.in_order(output, order)


def add_rms_norm(
    input: Tensor, residual: Tensor, shape: Shape, weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor] | None:
    if not (
        _is_plain_rms_norm(input, shape, weight, eps)
        and are_plain(residual)
        and fit_rows(input, shape, weight)
        and _fit(input, input.shape, input, residual)
    ):
        return None
    output, total, _ = _native.add_rms_norm_forward(input, residual, shape, weight, eps)
    return output, total


def group_norm(
    input: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor | None:
    if not (
        type(groups) is int
        and type(eps) in _NUMBERS
        and _fit_channels(input, weight, bias)
        and groups > 0
        and input.shape[1] % groups == 0
        and input.numel() != groups
    ):
        return None
    data = _layouts.for_group_norm(input)
    return None if data is None else _native.group_norm_forward(data, groups, weight, bias, eps)[0]


def _fit_with_statistics(
    input: Tensor,
    mean: Tensor | None,
    var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> bool:
    if not (
        type(training) is bool
        and type(momentum) in _NUMBERS
        and type(eps) in _NUMBERS
        and eps > 0
        and _fit_channels(input, mean, var, weight, bias)
    ):
        return False
    if mean is None or var is None:
        return training and mean is var
    if mean.requires_grad or var.requires_grad or 0 in (mean.stride(0), var.stride(0)):
        return False
    if is_compiling():
        return training  # compilers fold torch's own evaluation into the convolution before it
    return torch.is_inference_mode_enabled() or not (mean.is_inference() or var.is_inference())


def batch_norm(
    input: Tensor,
    mean: Tensor | None,
    var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor | None:
    if not _fit_with_statistics(input, mean, var, weight, bias, training, momentum, eps):
        return None
    data = _layouts.for_batch_norm(input, mean, var, weight, bias)
    count = input.numel() // input.shape[1]
    if data is None or (training and count == 1):
        return None
    if not training:
        return _native.batch_norm_forward(data, mean, var, weight, bias, eps)[0]
    output, new_mean, _, new_var = _native.batch_norm_forward(data, None, None, weight, bias, eps)
    if mean is not None and var is not None:
        _track(mean, var, new_mean, new_var, count, momentum)
    return output


def instance_norm(
    input: Tensor,
    mean: Tensor | None,
    var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor | None:
    if not _fit_with_statistics(input, mean, var, weight, bias, training, momentum, eps):
        return None
    count = input.numel() // input.shape[0] // input.shape[1]
    if training and count == 1:
        return None
    data = input.contiguous()
    if not training:
        return _native.batch_norm_forward(data, mean, var, weight, bias, eps)[0]
    output, new_mean, _, new_var = _native.group_norm_forward(data, None, weight, bias, eps)
    if mean is not None and var is not None:
        _track(mean, var, new_mean.mean(0), new_var.mean(0), count, momentum)
    return output


def _track(
    mean: Tensor, var: Tensor, new_mean: Tensor, new_var: Tensor, count: int, momentum: float
) -> None:
    """Moves the running statistics toward those of `count` values, with the variance unbiased."""
    if not (is_compiling() or _private.are_transforms_active()) and type(mean) is Tensor:
        # As in torch, this is no change in place to a graph that has saved them.
        mean, var = mean.data, var.data
    unbiased = momentum * count / (count - 1)
    for running, statistic, share in (mean, new_mean, momentum), (var, new_var, unbiased):
        # A 16-bit average is rounded once. Nothing is subtracted, or infinity would turn to NaN.
        wide = running if running.dtype == statistic.dtype else running.to(statistic.dtype)
        wide.mul_(1 - momentum).add_(statistic, alpha=share)
        if wide is not running:
            running.copy_(wide)
