"""Gives a native operator its place in PyTorch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, is_autocast_enabled, is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function, has_torch_function_unary

from . import _fallbacks, _meta, _private, _vmap
from ._opforge_autograd import has_tangent
from ._private import any_requires_grad, are_transforms_active, unwrap_if_dead

if TYPE_CHECKING:
    from torch._ops import OpOverload

_TENSORS = (Tensor, torch.nn.Parameter)
_ORDINARY = (torch.nn.Parameter, Tensor, type(None))

_library: Any = torch.library.Library("normkernels", "FRAGMENT")  # type: ignore[no-untyped-call]


def below_autograd(op: "OpOverload", args: tuple[Any, ...]) -> Any:
    with _private.below_autograd():
        return op._op(*args)


def _recorder(rule: type[torch.autograd.Function]) -> Callable[..., tuple[Tensor, ...]]:
    # Outside torch.func, `rule.apply` only unwraps tensors and calls this, but takes as long again
    # as a small kernel.
    apply = super(torch.autograd.Function, rule).apply  # type: ignore[misc]

    def record(args: tuple[Any, ...]) -> Any:
        results = apply(*[unwrap_if_dead(a) if type(a) is Tensor else a for a in args])
        return results[:-1] + results[-1]

    return record


def register(
    op: "OpOverload", rule: type[torch.autograd.Function] | None = None
) -> Callable[..., tuple[Tensor, ...]]:
    """Registers the operator's rules, and returns a quicker way to call it from Python.

    `rule` serves reverse-mode autograd, and returns the outputs and a tuple of the statistics.
    Whatever needs more than that (forward mode, torch.func.grad, a derivative of a backward pass)
    differentiates the decomposition, which is right to every order.
    """
    decomposed = _fallbacks.checked(op)
    fake = getattr(_meta, op.__name__.removesuffix(".default"))
    record = _recorder(rule) if rule else None

    def differentiable(*args: Any) -> Any:
        """Returns None if no derivative is wanted."""
        if are_transforms_active() or has_tangent(args):
            return decomposed(*args)
        if not (is_grad_enabled() and any_requires_grad(*args)):
            return None
        return decomposed(*args) if record is None else record(args)

    def autograd(keys: Any, *args: Any) -> Any:
        if (results := differentiable(*args)) is not None:
            return results
        return redispatch(keys & _private.after_autograd, *args)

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
        results = differentiable(*args)
        return below_autograd(op, args) if results is None else results

    if _private.is_complete:
        redispatch = op._handle.redispatch_boxed
        _library.impl(op, autograd, "Autograd", with_keyset=True)
    else:
        _library.impl(op, decomposed, "Autograd")
    torch.library.register_fake(op, fake, lib=_library)
    torch.library.register_vmap(op, _vmap.rule(op, fake), lib=_library)
    return call if _private.is_complete else op


def is_eager(input: Any, weight: Any, bias: Any) -> bool:
    """Whether a call on these tensors is a plain one on the CPU, which only `backward` may need."""
    return (
        not is_dynamo_compiling()
        and _private.is_complete
        and type(input) in _TENSORS
        and input.is_cpu
        and type(weight) in _ORDINARY
        and type(bias) in _ORDINARY
        and not (has_torch_function_unary(input) or _private.count_dispatch_modes())
        and not (are_transforms_active() or _private.is_tracing())
        and not has_tangent(input, weight, bias)
    )


def may_be_repeated() -> bool:
    """Whether hooks see what this call saves for backward, as in a checkpointed block.

    Its repetition must save the same tensors, but may get another class of tensor or run under
    another mode. So a choice between our kernel and a composite must not depend on those.
    """
    return is_grad_enabled() and _private.saving_hooks(True) is not None


def eagerly(
    op: "OpOverload", rule: type[torch.autograd.Function]
) -> Callable[..., tuple[Tensor, ...]]:
    """Like the result of `register`, less the tests that a caller has made with `is_eager`."""
    record = _recorder(rule)

    def call(*args: Any) -> Any:
        if is_grad_enabled() and any_requires_grad(*args):
            return record(args)
        return below_autograd(op, args)

    return call


def without_autograd(op: "OpOverload") -> Callable[..., Tensor]:
    """The quickest way to call the operator, if `is_eager` and no gradient is wanted."""
    _library.impl(op, torch.library.fallthrough_kernel, "Autograd")
    return getattr(op, "_op", op)


def take_shortcut(op: "OpOverload", shortcut: Callable[..., Tensor | None]) -> None:
    """Lets a composite operator try `shortcut` on the CPU, and so skip its native operator."""

    def kernel(*args: Any) -> Any:
        output = shortcut(*args)
        return op.decompose(*args) if output is None else output

    if _private.is_complete:
        _library.impl(op, kernel, "AutogradCPU")


def autocast_like(op: "OpOverload", name: str) -> None:
    """Runs the operator in float32 under CUDA autocast, if this torch runs its own that way."""
    if _private.has_kernel(f"aten::{name}", "AutocastCUDA"):
        torch.library.register_autocast(op, "cuda", torch.float32, lib=_library)
