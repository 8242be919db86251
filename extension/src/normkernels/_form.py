"""The forms of RMS norm that models write out by hand, and how our kernel computes each."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import _served


class NotRecognized(Exception):
    """Says why a module is not taken for an RMS norm."""


class Casts(NamedTuple):
    """As in `(rms_norm(x.float()).to(normalized) * (weight.to(gain) + offset)).to(output)`."""

    normalized: torch.dtype
    gain: torch.dtype
    output: torch.dtype


class Form(NamedTuple):
    weight: str | None  # the parameter's name
    offset: int
    eps: str | float  # the attribute that holds it, or its value
    keeps_strides: bool  # as elementwise arithmetic does, and torch's rms_norm does not
    casts: dict[tuple[torch.dtype, torch.dtype | None], Casts]  # by the input's and weight's types


def _to(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)  # which would take a microsecond


def _rms_norm(x: Tensor, gain: Tensor | None, eps: float) -> Tensor:
    # The layer's own code may have saved only copies, which leaves its caller free to change x.
    output = _served.rms_norm(x, x.shape[-1:], gain, eps, copies=True)
    return torch.rms_norm(x, x.shape[-1:], gain, eps) if output is None else output


def compute(x: Tensor, weight: Tensor | None, offset: int, eps: float, casts: Casts) -> Tensor:
    gain = None if weight is None else _to(weight, casts.gain)
    if gain is not None and offset:
        gain = gain + offset
    if casts.normalized == torch.float32:  # rounded once, as the kernel does
        data = x if x.dtype == casts.output else x.float()
        gain = gain if gain is None or gain.dtype == data.dtype else gain.float()
        return _to(_rms_norm(data, gain, eps), casts.output)
    data = x if x.dtype == casts.normalized else x.float()
    values = _to(_rms_norm(data, None, eps), casts.normalized)
    if gain is weight and gain is not None and torch.is_grad_enabled():
        gain = gain.clone()
    return _to(values if gain is None else values * gain, casts.output)
