"""Gives a native operator its place in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import (
    _any_requires_grad,
    _are_functorch_transforms_active,
    _AutoDispatchBelowADInplaceOrView,
    _dispatch_has_kernel_for_dispatch_key,
    _is_fwd_grad_enabled,
    _is_tracing,
    is_autocast_enabled,
    is_grad_enabled,
)
from torch._C._functorch import unwrap_if_dead
from torch._ops import OpOverload
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

from . import _meta, _vmap
from ._decompositions import decomposition_table

Function = Callable[..., Any]

_library = torch.library.Library("normkernels", "FRAGMENT")  # type: ignore[no-untyped-call]


def below_autograd(op: OpOverload, args: tuple[Any, ...]) -> Any:
    with _AutoDispatchBelowADInplaceOrView():
        return op._op(*args)


def _any_has_tangent(args: tuple[Any, ...]) -> bool:
    # The level is named, because a compiled graph opens it without telling Python.
    return _is_fwd_grad_enabled() and any(
        forward_ad.unpack_dual(arg, level=0).tangent is not None  # type: ignore[no-untyped-call]
        for arg in args
        if isinstance(arg, torch.Tensor)
    )


def register(
    op: OpOverload, rule: type[torch.autograd.Function] | None = None
) -> Callable[..., tuple[torch.Tensor, ...]]:
    """Registers the operator's rules, and returns a quicker way to call it from Python.

    `rule` serves reverse-mode autograd, and returns the outputs and a tuple of the statistics.
    Whatever needs more than that (forward mode, torch.func.grad, a derivative of a backward pass)
    differentiates the decomposition, which is right to every order.
    """
    fake = getattr(_meta, op._opname)
    decomposition = decomposition_table()[op]
    # Outside torch.func, `rule.apply` only unwraps tensors and calls this, but takes as long again
    # as a small kernel.
    record = super(torch.autograd.Function, rule).apply if rule else None  # type: ignore[misc]

    def decomposed(*args: Any) -> Any:
        fake(*args)  # for its checks
        return decomposition(*args)

    def reverse_mode(*args: Any) -> Any:
        if not (is_grad_enabled() and _any_requires_grad(*args)):
            return below_autograd(op, args)
        if record is None:
            return decomposed(*args)
        results = record(*[unwrap_if_dead(a) if isinstance(a, torch.Tensor) else a for a in args])
        return results[:-1] + results[-1]

    def autograd(*args: Any) -> Any:
        if _are_functorch_transforms_active() or _any_has_tangent(args):
            return decomposed(*args)
        return reverse_mode(*args)

    def call(*args: Any) -> Any:
        # Entering the dispatcher only to come back to Python costs as much as a small kernel, so
        # plain eager calls start at the autograd step.
        if (
            is_dynamo_compiling()
            or has_torch_function(args)
            or forward_ad._current_level >= 0
            or _are_functorch_transforms_active()
            or is_autocast_enabled()  # for CUDA, the only device with a rule
            or _is_tracing()
        ):
            return op(*args)
        return reverse_mode(*args)

    _library.impl(op, autograd, "Autograd")  # type: ignore[no-untyped-call]
    _library.impl(op, decomposed, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(op, fake, lib=_library)
    torch.library.register_vmap(op, _vmap.rule(op), lib=_library)
    return call


def autocast_like(op: OpOverload, name: str) -> None:
    """Runs the operator in float32 under CUDA autocast, if this torch runs its own that way."""
    if _dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCUDA"):
        torch.library.register_autocast(op, "cuda", torch.float32, lib=_library)
