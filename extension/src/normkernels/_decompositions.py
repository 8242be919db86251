"""Every native operator in plain torch operators, with the kernel's types and strides."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from . import _ops
from ._formulas import affine, backpropagate, normalize, standardize
from ._meta import Gradients, Shape, is_channels_last, statistic_type

if TYPE_CHECKING:
    from torch._ops import OpOverload

_TABLE: dict["OpOverload", Callable[..., Any]] = {}


def decomposition_table() -> dict["OpOverload", Callable[..., Any]]:
    """Maps each native operator to a function of plain torch operators, for export or compilers."""
    return dict(_TABLE)


def _decomposes(function: Callable[..., Any]) -> Callable[..., Any]:
    _TABLE[getattr(_ops, function.__name__)] = function
    return function


def _widen(tensor: Tensor) -> Tensor:
    return tensor.to(statistic_type(tensor))


def _as_rows(result: Tensor, input: Tensor) -> Tensor:
    return result.to(input.dtype).contiguous()


def _as_features(result: Tensor, input: Tensor) -> Tensor:
    if is_channels_last(input):
        return result.to(input.dtype).movedim(1, -1).contiguous().movedim(-1, 1)
    return _as_rows(result, input)


def _trailing(normalized_shape: Shape) -> list[int]:
    return list(range(-len(normalized_shape), 0))


def _pad(tensor: Tensor, dims: int) -> Tensor:
    """Appends dimensions of size 1 until there are `dims`."""
    return tensor.reshape([*tensor.shape] + [1] * (dims - tensor.dim()))


def _per_channel(tensor: Tensor | None, input: Tensor) -> Tensor | None:
    return None if tensor is None else _pad(tensor, input.dim() - 1)


def _grouped(tensor: Tensor, num_groups: int | None) -> Tensor:
    if num_groups is None:
        return tensor.unsqueeze(2)
    return torch.unflatten(tensor, 1, (num_groups, tensor.shape[1] // num_groups))


def _reduce(terms: Tensor, parameter: Tensor | None, shaped: Tensor | None) -> Tensor:
    """Sums over the dimensions along which the parameter, as `shaped`, was broadcast."""
    assert parameter is not None
    assert shaped is not None
    total = terms.sum_to_size(shaped.shape).reshape(parameter.shape)
    return total.to(parameter.dtype, copy=True).contiguous()


def _row_gradients(
    grad_output: Tensor,
    input: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None,
    mean: Tensor | None,
    rstd: Tensor,
) -> tuple[Tensor, Tensor]:
    return backpropagate(
        affine(_widen(grad_output), weight, None),
        _widen(input),
        None if mean is None else _pad(mean, input.dim()),
        _pad(rstd, input.dim()),
        _trailing(normalized_shape),
    )


def _feature_gradients(
    grad_input: Tensor,
    normalized: Tensor,
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Sequence[bool],
) -> Gradients:
    return (
        _as_features(grad_input, input) if mask[0] else None,
        _reduce(grad * normalized, weight, _per_channel(weight, input)) if mask[1] else None,
        _reduce(grad, bias, _per_channel(bias, input)) if mask[2] else None,
    )


@_decomposes
def layer_norm_forward(
    input: Tensor, normalized_shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    dims = _trailing(normalized_shape)
    values, mean, rstd, _ = normalize(_widen(input), dims, eps, centered=True)
    output = _as_rows(affine(values, weight, bias), input)
    return output, mean.squeeze(dims).contiguous(), rstd.squeeze(dims).contiguous()


@_decomposes
def layer_norm_backward(
    grad_output: Tensor,
    input: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    output_mask: Sequence[bool],
) -> Gradients:
    grad = _widen(grad_output)
    grad_input, normalized = _row_gradients(grad, input, normalized_shape, weight, mean, rstd)
    return (
        _as_rows(grad_input, input) if output_mask[0] else None,
        _reduce(grad * normalized, weight, weight) if output_mask[1] else None,
        _reduce(grad, bias, bias) if output_mask[2] else None,
    )


@_decomposes
def rms_norm_forward(
    input: Tensor, normalized_shape: Shape, weight: Tensor | None, eps: float | None
) -> tuple[Tensor, ...]:
    if eps is None:
        eps = torch.finfo(statistic_type(input)).eps
    dims = _trailing(normalized_shape)
    values, _, rstd, _ = normalize(_widen(input), dims, eps, centered=False)
    return _as_rows(affine(values, weight, None), input), rstd.squeeze(dims).contiguous()


@_decomposes
def add_rms_norm_forward(
    input: Tensor,
    residual: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None,
    eps: float | None,
) -> tuple[Tensor, ...]:
    total = (input + residual).contiguous()
    output, rstd = rms_norm_forward(total, normalized_shape, weight, eps)
    return output, total, rstd


@_decomposes
def rms_norm_backward(
    grad_output: Tensor,
    grad_sum: Tensor | None,
    input: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None,
    rstd: Tensor,
    output_mask: Sequence[bool],
) -> Gradients:
    grad = _widen(grad_output)
    grad_input, normalized = _row_gradients(grad, input, normalized_shape, weight, None, rstd)
    if grad_sum is not None:
        grad_input = grad_input + grad_sum
    return (
        _as_rows(grad_input, input) if output_mask[0] else None,
        _reduce(grad * normalized, weight, weight) if output_mask[1] else None,
    )


@_decomposes
def group_norm_forward(
    input: Tensor, num_groups: int | None, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    dims = list(range(2, input.dim() + 1))
    values, *statistics = normalize(_grouped(_widen(input), num_groups), dims, eps, centered=True)
    output = affine(values.flatten(1, 2), _per_channel(weight, input), _per_channel(bias, input))
    return _as_features(output, input), *(s.squeeze(dims).contiguous() for s in statistics)


@_decomposes
def group_norm_backward(
    grad_output: Tensor,
    input: Tensor,
    num_groups: int | None,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    output_mask: Sequence[bool],
) -> Gradients:
    grad = _widen(grad_output)
    grad_input, normalized = backpropagate(
        _grouped(affine(grad, _per_channel(weight, input), None), num_groups),
        _grouped(_widen(input), num_groups),
        _pad(mean, input.dim() + 1),
        _pad(rstd, input.dim() + 1),
        list(range(2, input.dim() + 1)),
    )
    return _feature_gradients(
        grad_input.flatten(1, 2), normalized.flatten(1, 2), grad, input, weight, bias, output_mask
    )


@_decomposes
def batch_norm_forward(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, ...]:
    if running_mean is None or running_var is None or input.numel() == 0:
        dims = [0, *range(2, input.dim())]
        values, *statistics = normalize(_widen(input), dims, eps, centered=True)
        mean, rstd, var = (statistic.squeeze(dims).contiguous() for statistic in statistics)
    else:
        mean, var = (
            running.detach().to(statistic_type(input), copy=True).contiguous()
            for running in (running_mean, running_var)
        )
        rstd = (var + eps).rsqrt()
        values = standardize(_widen(input), _per_channel(mean, input), _pad(rstd, input.dim() - 1))
    output = affine(values, _per_channel(weight, input), _per_channel(bias, input))
    return _as_features(output, input), mean, rstd, var


@_decomposes
def batch_norm_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    training: bool,
    output_mask: Sequence[bool],
) -> Gradients:
    grad = _widen(grad_output)
    weighted = affine(grad, _per_channel(weight, input), None)
    mean, rstd = (_pad(statistic.detach(), input.dim() - 1) for statistic in (mean, rstd))
    if training:
        dims = [0, *range(2, input.dim())]
        grad_input, normalized = backpropagate(weighted, _widen(input), mean, rstd, dims)
    else:
        grad_input, normalized = weighted * rstd, standardize(_widen(input), mean, rstd)
    return _feature_gradients(grad_input, normalized, grad, input, weight, bias, output_mask)


@_decomposes
def quantized_batch_norm(
    input: Tensor,
    input_scale: float,
    input_zero_point: int,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    eps: float,
    output_scale: float,
    output_zero_point: int,
    relu: bool = False,
) -> Tensor:
    real = (input.float() - input_zero_point) * input_scale
    output = batch_norm_forward(real, mean, var, weight, bias, eps)[0]
    limits = torch.iinfo(input.dtype)
    steps = (output / output_scale).round() + output_zero_point
    return _as_features(steps.clamp(output_zero_point if relu else limits.min, limits.max), input)
