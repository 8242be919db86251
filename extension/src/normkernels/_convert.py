"""Puts the RMS norms that a model writes out by hand on our kernels, and takes them off again."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch
from torch.nn.utils import parametrize

from . import _handwritten, nn

_TORCHS = {getattr(nn, name): getattr(torch.nn, name) for name in nn.__all__}

_Model = TypeVar("_Model", bound=torch.nn.Module)


class LayerReport(NamedTuple):
    """What `convert` did with one layer."""

    name: str
    class_name: str
    converted: bool
    reason: str  # empty if it was converted

    def __str__(self) -> str:
        outcome = "converted" if self.converted else f"skipped, as {self.reason}"
        return f"{self.name or 'the model'} ({self.class_name}): {outcome}"


def convert(model: _Model, *, report: Callable[[LayerReport], object] | None = None) -> _Model:
    """Switches the model's hand-written RMS norms to our kernels, in place, and returns it.

    Only a layer's class changes, so parameters, hooks, optimizers and the state dict stay valid.
    The layers of `torch.nn` stay, as other tools find them by their class; `enable()` serves them.

    `report`, such as `print`, is called for each layer that is converted or looks like a norm.
    """
    for name, module in model.named_modules():
        reason = _convert_layer(module)
        if report and (not reason or _looks_like_norm(module)):
            report(LayerReport(name, type(module).__name__, not reason, reason))
    return model


def revert(model: _Model) -> _Model:
    """Undoes `convert`, and gives the layers of `normkernels.nn` torch's classes, in place."""
    for module in model.modules():
        if torchs := _TORCHS.get(parametrize.type_before_parametrizations(module)):
            _handwritten.set_class(module, torchs)
        _handwritten.restore(module)
    return model


def _convert_layer(module: torch.nn.Module) -> str:
    """Returns why the layer is left alone, if it is."""
    if isinstance(module, tuple(_TORCHS)):
        return ""
    if isinstance(module, tuple(_TORCHS.values())):
        return "it is a layer of torch.nn; use enable() for it"
    own_class = parametrize.type_before_parametrizations(module)
    if own_class.__module__.startswith("torch."):
        return "normkernels has no such layer"
    return _handwritten.adopt(module)


def _looks_like_norm(module: torch.nn.Module) -> bool:
    return any("norm" in base.__name__.lower() for base in type(module).__mro__)
