"""The strides of torch's own results, which `functional` must match.

csrc/ops/aten/ has the same rules for `enable()`.
"""

import functools
import math

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ._meta import is_channels_last


def suggests_channels_last(tensor: Tensor) -> bool:
    """Whether torch takes the tensor for channels-last, going by the order of its strides."""
    if tensor.dim() not in (4, 5) or not 0 < tensor.stride(1) <= tensor.stride(-1):
        return False
    sizes, strides = tensor.shape, tensor.stride()
    extent = strides[1] * sizes[1]
    for dim in range(tensor.dim() - 1, 1, -1):
        if strides[dim] < extent:
            return False
        extent = strides[dim] * sizes[dim]
    return strides[0] >= extent and extent != strides[1]


def for_rms_norm(input: Tensor) -> list[int] | None:
    """The dimensions of torch's result from outermost to innermost, or None if it is contiguous.

    Its rms_norm is elementwise arithmetic, which keeps the order of the input's strides. That is
    made contiguous, unless it is channels-last or already counts as contiguous.
    """
    if suggests_channels_last(input):
        return memory_order(input) if not is_compiling() else [0, *range(2, input.dim()), 1]
    if is_compiling() or 1 not in input.shape or is_row_major(input):
        return None
    order = memory_order(input)
    long = [dim for dim in order if input.shape[dim] > 1]
    return order if long == sorted(long) else None


def has_unclear_order(input: Tensor) -> bool:
    """Whether the order of an elementwise result's strides depends on the other operands."""
    sizes = input.shape
    if 0 in sizes or not sizes:
        return True
    return 1 in sizes and (sizes[-1] == 1 or 0 in input.stride()) and not is_row_major(input)


def memory_order(tensor: Tensor) -> list[int]:
    sizes, strides = tensor.shape, tensor.stride()
    return sorted(range(len(sizes)), key=lambda dim: (-strides[dim], -sizes[dim]))


def in_order(tensor: Tensor, order: list[int]) -> Tensor:
    """A copy, and no view of one, that has its dimensions in this order in memory."""
    strides, step = [0] * len(order), 1
    for dim in reversed(order):
        strides[dim], step = step, step * tensor.shape[dim]
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def is_row_major(tensor: Tensor) -> bool:
    """Whether each dimension, even one of size 1, lies within a step of the one before it."""
    sizes, strides = tensor.shape, tensor.stride()
    for dim in range(1, len(sizes)):
        if strides[dim - 1] < strides[dim] * sizes[dim]:
            return False
    return not strides or strides[-1] > 0


def for_batch_norm(input: Tensor, *parameters: Tensor | None) -> Tensor | None:
    for parameter in parameters:
        if parameter is not None and not parameter.is_contiguous():
            return _with_layout(input, suggests_channels_last(input))
    if input.is_contiguous():
        return input
    is_dense_image = input.dim() in (4, 5) and input.movedim(1, -1).is_contiguous()
    return _with_layout(input, is_dense_image or suggests_channels_last(input))


def for_group_norm(input: Tensor) -> Tensor | None:
    if not is_compiling() and input.is_contiguous() and 1 not in input.shape:
        return input
    channels_last = suggests_channels_last(input)
    if channels_last and not input.is_cpu:
        if is_compiling():
            return None
        channels_last = _group_norm_keeps_channels_last(input.device)
    if not is_compiling() and 1 in input.shape:
        # Versions of torch differ on whether a dense input's odd strides are kept.
        stored = input.movedim(1, -1) if channels_last else input
        steps = tuple(math.prod(stored.shape[dim + 1 :]) for dim in range(stored.dim()))
        if stored.is_contiguous() and stored.stride() != steps:
            return None
    return _with_layout(input, channels_last)


@functools.cache
def _group_norm_keeps_channels_last(device: torch.device) -> bool:
    """On a GPU, only that of newer releases of torch does."""
    sample = torch.zeros(1, 2, 2, 2, dtype=torch.float32, device=device).movedim(-1, 1)
    return is_channels_last(torch.group_norm(sample, 1))


def _with_layout(input: Tensor, channels_last: bool) -> Tensor | None:
    """The input or a copy, for which the native operators answer in this layout, if any."""
    if channels_last:
        return input if is_channels_last(input) else None
    return input.contiguous() if is_channels_last(input) else input
