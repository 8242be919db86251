"""The mathematics that the decompositions share, over any dimensions, in plain torch operators.

It needs no float64, which some devices lack, and is still right for a large mean or huge values.
Parameters and statistics arrive shaped to broadcast against the values.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Normalized(NamedTuple):
    values: Tensor
    mean: Tensor
    rstd: Tensor
    var: Tensor


def normalize(values: Tensor, dims: list[int], eps: float, *, centered: bool) -> Normalized:
    """Normalizes over `dims`. The statistics keep those dimensions, and carry no gradient."""
    fixed = values.detach()
    if values.numel() == 0:
        mean, rstd, var = (fixed.sum(dims, keepdim=True) for _ in range(3))
        return Normalized(values.clone(), mean, rstd, var)

    # The result is the same for any pivot and unit, so they are constants to autograd. They are
    # chosen to bring the values to [-2, 2]; halving first keeps differences from overflowing.
    low, high = fixed.amin(dims, keepdim=True), fixed.amax(dims, keepdim=True)
    if centered:
        count = math.prod([values.shape[dim] for dim in dims])
        pivot = (fixed / count).sum(dims, keepdim=True).maximum(low).minimum(high)
        unit = (high / 2 - low / 2).clamp(min=1)
        scaled = (values / 2 - pivot / 2) / (unit / 2)
        offset = scaled.mean(dims, keepdim=True)
        scaled = scaled - offset
        mean = pivot + offset.detach() * unit
    else:
        unit = high.maximum(-low).clamp(1, torch.finfo(values.dtype).max)
        scaled = values / unit
        mean = torch.zeros_like(unit)
    var = (scaled * scaled).mean(dims, keepdim=True)
    rstd = (var + eps / unit / unit).rsqrt()
    return Normalized(scaled * rstd, mean, rstd.detach() / unit, var.detach() * unit * unit)


def standardize(values: Tensor, mean: Tensor | None, rstd: Tensor) -> Tensor:
    return values * rstd if mean is None else (values / 2 - mean / 2) * (rstd * 2)


def affine(values: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        values = values * weight
    return values if bias is None else values + bias


def renormalize(
    values: Tensor, mean: Tensor | None, rstd: Tensor, dims: list[int]
) -> tuple[Tensor, Tensor]:
    """The normalized values and rstd, from the statistics that the forward pass saved.

    Saved statistics are constants to autograd, so their dependence on `values` is put back: that
    makes the derivatives of a backward pass right, to every order.
    """
    rstd = rstd.detach()
    normalized = standardize(values, None if mean is None else mean.detach(), rstd)
    if mean is not None:
        # Also removes the error of having rounded a large mean.
        normalized = normalized - normalized.mean(dims, keepdim=True)
    # Equal to 1, with the derivatives of (rstd as a function of the values) / rstd.
    power = (normalized * normalized).mean(dims, keepdim=True)
    drift = (power - power.detach() + 1).nan_to_num(1).rsqrt()
    return normalized * drift, rstd * drift


def backpropagate(
    grad: Tensor, values: Tensor, mean: Tensor | None, rstd: Tensor, dims: list[int]
) -> tuple[Tensor, Tensor]:
    """Turns the gradient of the normalized values into that of `values`. Returns it, and them."""
    normalized, rstd = renormalize(values, mean, rstd, dims)
    if mean is not None:
        grad = grad - grad.mean(dims, keepdim=True)
    return (grad - normalized * (grad * normalized).mean(dims, keepdim=True)) * rstd, normalized
