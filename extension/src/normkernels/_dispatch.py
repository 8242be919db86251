"""Gives a native operator its place in PyTorch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import is_autocast_enabled, is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

from . import _meta, _private, _vmap
from ._decompositions import decomposition_table
from ._opforge_autograd import has_tangent
from ._private import any_requires_grad, are_transforms_active, unwrap_if_dead

if TYPE_CHECKING:
    from torch._ops import OpOverload

_library = torch.library.Library("normkernels", "FRAGMENT")  # type: ignore[no-untyped-call]


def below_autograd(op: "OpOverload", args: tuple[Any, ...]) -> Any:
    with _private.below_autograd():
        return op._op(*args)


def register(
    op: "OpOverload", rule: type[torch.autograd.Function] | None = None
) -> Callable[..., tuple[torch.Tensor, ...]]:
    """Registers the operator's rules, and returns a quicker way to call it from Python.

    `rule` serves reverse-mode autograd, and returns the outputs and a tuple of the statistics.
    Whatever needs more than that (forward mode, torch.func.grad, a derivative of a backward pass)
    differentiates the decomposition, which is right to every order.
    """
    decomposition = decomposition_table()[op]
    fake = getattr(_meta, decomposition.__name__)
    # Outside torch.func, `rule.apply` only unwraps tensors and calls this, but takes as long again
    # as a small kernel.
    record = super(torch.autograd.Function, rule).apply if rule else None  # type: ignore[misc]

    def decomposed(*args: Any) -> Any:
        fake(*args)  # for its checks
        return decomposition(*args)

    def autograd(*args: Any) -> Any:
        if are_transforms_active() or has_tangent(args):
            return decomposed(*args)
        if not (is_grad_enabled() and any_requires_grad(*args)):
            return below_autograd(op, args)
        if record is None:
            return decomposed(*args)
        results = record(*[unwrap_if_dead(a) if isinstance(a, torch.Tensor) else a for a in args])
        return results[:-1] + results[-1]

    def call(*args: Any) -> Any:
        # Entering the dispatcher only to come back to Python costs as much as a small kernel, so
        # plain eager calls start at the autograd step.
        if (
            is_dynamo_compiling()
            or has_torch_function(args)
            or are_transforms_active()
            or is_autocast_enabled()  # for CUDA, the only device with a rule
            or _private.is_tracing()
        ):
            return op(*args)
        return autograd(*args)

    _library.impl(op, autograd if _private.is_complete else decomposed, "Autograd")  # type: ignore[no-untyped-call]
    _library.impl(op, decomposed, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(op, fake, lib=_library)
    torch.library.register_vmap(op, _vmap.rule(op, fake), lib=_library)
    return call if _private.is_complete else op


def autocast_like(op: "OpOverload", name: str) -> None:
    """Runs the operator in float32 under CUDA autocast, if this torch runs its own that way."""
    if _private.has_kernel(f"aten::{name}", "AutocastCUDA"):
        torch.library.register_autocast(op, "cuda", torch.float32, lib=_library)
