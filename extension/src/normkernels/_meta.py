"""Each native operator's checks and empty results, as csrc/ops/native/ makes them.

These are the fake kernels. They also check the arguments wherever a decomposition stands in.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

Shape = Sequence[int]
Gradients = tuple[Tensor | None, ...]

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def statistic_type(input: Tensor) -> torch.dtype:
    return torch.float64 if input.dtype == torch.float64 else torch.float32


def is_channels_last(input: Tensor) -> bool:
    """Whether results for this [batch, channels, ...] input have their channels innermost."""
    return (
        input.dim() > 2
        and input.shape[1] > 1
        and input.stride(1) == 1
        and not input.is_contiguous()
    )


def _check(
    name: str, tensor: Tensor | None, input: Tensor, dtype: torch.dtype, shape: Shape
) -> None:
    if tensor is None:
        return
    if tensor.device != input.device:
        raise RuntimeError(f"all tensors must be on the same device, but {name} is on another")
    if tensor.layout != torch.strided:
        raise RuntimeError(f"{name} must be a dense tensor, not {tensor.layout}")
    if tensor.dtype != dtype:
        raise RuntimeError(f"{name} must be of type {dtype}, not {tensor.dtype}")
    if tensor.shape != tuple(shape):
        raise RuntimeError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}")


def _check_data(input: Tensor, **others: Tensor | None) -> None:
    if input.dtype not in FLOATS:
        raise RuntimeError(f"input must be of type {FLOATS}, not {input.dtype}")
    for name, tensor in {"input": input, **others}.items():
        _check(name, tensor, input, input.dtype, input.shape)


def _check_parameters(input: Tensor, shape: Shape, **parameters: Tensor | None) -> None:
    given = [tensor for tensor in parameters.values() if tensor is not None]
    wide = given and given[0].dtype == statistic_type(input)
    for name, tensor in parameters.items():
        _check(name, tensor, input, statistic_type(input) if wide else input.dtype, shape)


def _check_statistics(input: Tensor, shape: Shape, **statistics: Tensor | None) -> None:
    for name, tensor in statistics.items():
        _check(name, tensor, input, statistic_type(input), shape)


def _rows(input: Tensor, normalized_shape: Shape) -> Shape:
    if not normalized_shape:
        raise RuntimeError("normalized_shape must not be empty")
    if input.shape[-len(normalized_shape) :] != tuple(normalized_shape):
        raise RuntimeError(
            f"normalized_shape {list(normalized_shape)} must be the end of the input's shape "
            f"{list(input.shape)}"
        )
    return input.shape[: -len(normalized_shape)]


def channels(input: Tensor) -> Shape:
    if input.dim() < 2:
        raise RuntimeError(f"input must be [batch, channels, ...], not {list(input.shape)}")
    return input.shape[1:2]


def _groups(input: Tensor, num_groups: int | None) -> Shape:
    (count,) = channels(input)
    if num_groups is not None and (num_groups <= 0 or count % num_groups != 0):
        raise RuntimeError(
            f"num_groups must be positive and divide the {count} channels, not {num_groups}"
        )
    return input.shape[0], count if num_groups is None else num_groups


def _new_features(input: Tensor) -> Tensor:
    if not is_channels_last(input):
        return input.new_empty(input.shape)
    order = (0, *range(2, input.dim()), 1)
    return torch.empty_permuted(input.shape, order, dtype=input.dtype, device=input.device)


def _new_statistics(input: Tensor, shape: Shape, count: int) -> list[Tensor]:
    return [input.new_empty(shape, dtype=statistic_type(input)) for _ in range(count)]


def _new_gradients(
    mask: Sequence[bool], grad_input: Tensor, *parameters: Tensor | None
) -> Gradients:
    results = [grad_input, *(None if p is None else p.new_empty(p.shape) for p in parameters)]
    if len(mask) != len(results):
        raise RuntimeError(f"output_mask must have {len(results)} entries")
    pairs = list(zip(mask, results, strict=True))
    if any(wanted and result is None for wanted, result in pairs):
        raise RuntimeError("output_mask asks for the gradient of an absent parameter")
    return tuple(result if wanted else None for wanted, result in pairs)


def layer_norm_forward(
    input: Tensor, normalized_shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    rows = _rows(input, normalized_shape)
    _check_data(input)
    _check_parameters(input, normalized_shape, weight=weight, bias=bias)
    return input.new_empty(input.shape), *_new_statistics(input, rows, 2)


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
    _check_statistics(input, _rows(input, normalized_shape), mean=mean, rstd=rstd)
    _check_data(input, grad_output=grad_output)
    _check_parameters(input, normalized_shape, weight=weight, bias=bias)
    return _new_gradients(output_mask, input.new_empty(input.shape), weight, bias)


def rms_norm_forward(
    input: Tensor, normalized_shape: Shape, weight: Tensor | None, eps: float | None
) -> tuple[Tensor, ...]:
    rows = _rows(input, normalized_shape)
    _check_data(input)
    _check_parameters(input, normalized_shape, weight=weight)
    return input.new_empty(input.shape), *_new_statistics(input, rows, 1)


def add_rms_norm_forward(
    input: Tensor,
    residual: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None,
    eps: float | None,
) -> tuple[Tensor, ...]:
    output, rstd = rms_norm_forward(input, normalized_shape, weight, eps)
    _check_data(input, residual=residual)
    return output, input.new_empty(input.shape), rstd


def rms_norm_backward(
    grad_output: Tensor,
    grad_sum: Tensor | None,
    input: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None,
    rstd: Tensor,
    output_mask: Sequence[bool],
) -> Gradients:
    _check_statistics(input, _rows(input, normalized_shape), rstd=rstd)
    _check_data(input, grad_output=grad_output, grad_sum=grad_sum)
    _check_parameters(input, normalized_shape, weight=weight)
    return _new_gradients(output_mask, input.new_empty(input.shape), weight)


def group_norm_forward(
    input: Tensor, num_groups: int | None, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    groups = _groups(input, num_groups)
    _check_data(input)
    _check_parameters(input, channels(input), weight=weight, bias=bias)
    return _new_features(input), *_new_statistics(input, groups, 3)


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
    _check_statistics(input, _groups(input, num_groups), mean=mean, rstd=rstd)
    _check_data(input, grad_output=grad_output)
    _check_parameters(input, channels(input), weight=weight, bias=bias)
    return _new_gradients(output_mask, _new_features(input), weight, bias)


def batch_norm_forward(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, ...]:
    if (running_mean is None) != (running_var is None):
        raise RuntimeError("running_mean and running_var must be given together")
    shape = channels(input)
    _check_data(input)
    _check_parameters(
        input, shape, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    return _new_features(input), *_new_statistics(input, shape, 3)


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
    _check_statistics(input, channels(input), mean=mean, rstd=rstd)
    _check_data(input, grad_output=grad_output)
    _check_parameters(input, channels(input), weight=weight, bias=bias)
    return _new_gradients(output_mask, _new_features(input), weight, bias)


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
    if input.dtype not in (torch.int8, torch.uint8):
        raise RuntimeError(f"input must be of type int8 or uint8, not {input.dtype}")
    limits = torch.iinfo(input.dtype)
    for name, scale, zero_point in (
        ("input", input_scale, input_zero_point),
        ("output", output_scale, output_zero_point),
    ):
        if not 0 < scale < math.inf:
            raise RuntimeError(f"{name}_scale must be positive and finite, not {scale}")
        if not limits.min <= zero_point <= limits.max:
            raise RuntimeError(
                f"{name}_zero_point must be in [{limits.min}, {limits.max}], not {zero_point}"
            )
    _check_statistics(input, channels(input), weight=weight, bias=bias, mean=mean, var=var)
    return _new_features(input)
