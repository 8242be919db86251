"""`functional` on our kernels. Each function returns None for a call that is left to torch.

That is every call that torch might refuse, or answer with other strides or other effects, and
every call on tensors that something else is watching.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling

from . import _layouts, _native, _private
from ._dispatch import is_eager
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


def is_recorded(input: Tensor, *parameters: Tensor | None) -> bool:
    """Whether autograd saves tensors for this call now, and not later in a compiled graph."""
    return (
        is_grad_enabled()
        and not is_compiling()
        and are_plain(input, *parameters)
        and _private.any_requires_grad(input, *parameters)
        and _is_dense(input)
    )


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


def _has_channels(input: Tensor) -> bool:
    # Versions of torch differ on empty inputs.
    return _is_dense(input) and input.dim() >= 2 and input.numel() != 0


def _on_channels(native: Callable[..., Any], input: Tensor | None, *args: Any) -> Any:
    """The results of a native operator whose tensors are all per channel, if they fit it."""

    def fits() -> bool:
        assert input is not None
        return _fit(input, input.shape[1:2], *(arg for arg in args if isinstance(arg, Tensor)))

    if input is None or (is_compiling() and not fits()):
        return None
    try:
        return native(input, *args)
    except (RuntimeError, TypeError):
        if fits():
            raise
    return None


def row_norm(
    input: Tensor,
    shape: Shape,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: Any,
    centered: bool,
) -> Tensor | None:
    """layer_norm if `centered`, or else rms_norm with a contiguous result."""
    if type(shape) not in _SEQUENCES or not (
        type(eps) in _NUMBERS or (eps is None and not centered)
    ):
        return None
    # The kernel checks the rest, and for one row a check in Python would take as long as it does.
    try:
        if is_eager(input, weight, bias):
            return _native.eager_row_norm(input, shape, weight, bias, eps, centered)
        if not are_plain(input, weight, bias) or (
            is_compiling() and not fit_rows(input, shape, weight, bias)
        ):
            return None
        if centered:
            return _native.layer_norm_forward(input, shape, weight, bias, eps)[0]
        return _native.rms_norm_forward(input, shape, weight, eps)[0]
    except (RuntimeError, TypeError):
        # Autograd cannot save an inference tensor, but torch's own function may not need to.
        if fit_rows(input, shape, weight, bias) and not input.is_inference():
            raise
    return None


def rms_norm(
    input: Tensor, shape: Shape, weight: Tensor | None, eps: float | None, *, copies: bool = False
) -> Tensor | None:
    """With `copies`, the backward pass does not mind if the input or the weight has changed."""
    data = input
    if is_recorded(input, weight):
        # torch's composite saves a float32 copy of 16-bit input, and for the weight's gradient
        # alone, neither argument. Programs rely on that, as in `h += block(norm(h))`.
        copies = copies or (input.is_cpu and not input.requires_grad)
        if copies or (input.is_cpu and input.itemsize == 2):
            data = input.clone(memory_format=torch.contiguous_format)
        if copies and weight is not None:
            weight = weight.clone()
    output = row_norm(data, shape, weight, None, eps, centered=False)
    if output is None or (
        not is_compiling() and input.stride() == output.stride() and input.numel()
    ):
        return output
    if not is_compiling() and _layouts.has_unclear_order(input):
        return None
    order = _layouts.for_rms_norm(input)
    return output if order is None else _layouts.in_order(output, order)


def add_rms_norm(
    input: Tensor, residual: Tensor, shape: Shape, weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor] | None:
    def fits() -> bool:
        return fit_rows(input, shape, weight) and _fit(input, input.shape, input, residual)

    eager = is_eager(input, residual, weight)
    if not eager and (not are_plain(input, residual, weight) or (is_compiling() and not fits())):
        return None
    native = _native.eager_add_rms_norm if eager else _native.add_rms_norm_forward
    try:
        output, total, _ = native(input, residual, shape, weight, eps)
    except (RuntimeError, TypeError):
        if fits():
            raise
        return None
    return output, total


def group_norm(
    input: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor | None:
    eager = is_eager(input, weight, bias)
    if not (
        type(groups) is int
        and type(eps) in _NUMBERS
        and (eager or are_plain(input, weight, bias))
        and _has_channels(input)
        and groups > 0
        and input.shape[1] % groups == 0
        and input.numel() != groups
    ):
        return None
    native = _native.eager_group_norm if eager else _native.group_norm_forward
    results = _on_channels(native, _layouts.for_group_norm(input), groups, weight, bias, eps)
    return None if results is None else results[0]


def _may_use(input: Tensor, mean: Any, var: Any, parameter: Tensor | None, training: bool) -> bool:
    """Whether we can do to these running statistics what torch does."""
    if mean is None or var is None:
        return training and mean is var
    if mean.requires_grad or var.requires_grad:
        return False
    if not training:
        return not is_compiling()  # compilers fold torch's own evaluation into a convolution
    if not is_compiling() and _private.are_transforms_active():
        return False  # torch.func has rules of its own for a change in place
    if not _fit(input, input.shape[1:2], mean, var, parameter) or 0 in mean.stride() + var.stride():
        return False
    if is_compiling() or torch.is_inference_mode_enabled():
        return True
    return not (mean.is_inference() or var.is_inference())


def channel_norm(
    input: Tensor,
    mean: Tensor | None,
    var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    per_sample: bool,
) -> Tensor | None:
    """instance_norm if `per_sample`, or else batch_norm."""
    eager = (
        is_eager(input, weight, bias)
        and (mean is None or type(mean) is Tensor)
        and (var is None or type(var) is Tensor)
    )
    if not (
        type(training) is bool
        and type(momentum) in _NUMBERS
        and type(eps) in _NUMBERS
        and eps > 0
        and (eager or are_plain(input, mean, var, weight, bias))
        and _has_channels(input)
        and _may_use(input, mean, var, bias if weight is None else weight, training)
    ):
        return None
    if per_sample and training and mean is None and eager and not is_recorded(input, weight, bias):
        if input.numel() == input.shape[0] * input.shape[1]:
            return None
        output: Tensor | None = _on_channels(_native.normalize_planes, input, weight, bias, eps)
        return output
    data = (
        input.contiguous()
        if per_sample
        else _layouts.for_batch_norm(input, mean, var, weight, bias)
    )
    batch_norm = _native.eager_batch_norm if eager else _native.batch_norm_forward
    if not training:
        results = _on_channels(batch_norm, data, mean, var, weight, bias, eps)
        return None if results is None else results[0]

    count = input.numel() // input.shape[1] // (input.shape[0] if per_sample else 1)
    if count == 1:
        return None
    if per_sample:
        if is_recorded(input, weight, bias):  # torch saves copies, so a step may change these
            weight, bias = (None if p is None else p.clone() for p in (weight, bias))
        native = _native.eager_group_norm if eager else _native.group_norm_forward
        results = _on_channels(native, data, None, weight, bias, eps)
    else:
        results = _on_channels(batch_norm, data, None, None, weight, bias, eps)
    if results is not None and mean is not None and var is not None:
        _, new_mean, _, new_var = results
        if per_sample:
            new_mean, new_var = new_mean.mean(0), new_var.mean(0)
        _track(mean, var, new_mean, new_var, count, momentum)
    return None if results is None else results[0]


def _track(
    mean: Tensor, var: Tensor, new_mean: Tensor, new_var: Tensor, count: int, momentum: float
) -> None:
    """Moves the running statistics toward those of `count` values, with the variance unbiased."""
    if not is_compiling() and type(mean) is Tensor:
        # As in torch, this is no change in place to a graph that has saved them.
        mean, var = mean.data, var.data
    unbiased = momentum * count / (count - 1)
    for running, statistic, share in (mean, new_mean, momentum), (var, new_var, unbiased):
        # A 16-bit average is rounded once. Nothing is subtracted, or infinity would turn to NaN.
        wide = running if running.dtype == statistic.dtype else running.to(statistic.dtype)
        wide.mul_(1 - momentum).add_(statistic, alpha=share)
        if wide is not running:
            running.copy_(wide)
