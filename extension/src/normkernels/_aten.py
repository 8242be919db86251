"""What stands behind our kernels under `enable()`, for the calls that they do not serve."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from . import _private, _served
from ._dispatch import is_eager, may_be_repeated

ORIGINALS = "normkernels_original"

# For each dispatch key, the operators that the norms end in. A pair is replaced as a whole.
_BOTH = [(f"native_{norm}_norm", f"native_{norm}_norm_backward") for norm in ("layer", "group")]
_OPERATORS = {
    "CPU": [*_BOTH, ("native_batch_norm", "native_batch_norm_backward")],
    "CUDA": [*_BOTH, ("_fused_rms_norm", "_fused_rms_norm_backward")],
}

_library: Any = torch.library.Library(ORIGINALS, "FRAGMENT")  # type: ignore[no-untyped-call]


def _schema(name: str) -> Any:
    return getattr(getattr(getattr(torch.ops.aten, name, None), "default", None), "_schema", None)


def operators(key: str) -> list[str]:
    """The operators to replace, of those that this torch has."""
    return [name for names in _OPERATORS[key] if all(map(_schema, names)) for name in names]


@contextlib.contextmanager
def original_kept(name: str, key: str, report_error: Callable[[bytes], object]) -> Iterator[None]:
    """Makes the present kernel of ATen's operator callable as `ORIGINALS::name`, in the block."""
    schema = _schema(name)
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
    # This runs no bytecode, and so no signal handler, whose exception could not pass through C++.
    original = functools.partial(torch.library.get_kernel(f"aten::{name}", key).call_boxed, keys)

    @_private.hidden_from_compiler
    def reporting(*args: Any) -> Any:
        try:
            return original(*args)
        except Exception as error:
            report_error(f"{type(error).__name__}: {error}".encode())
            return (None,) * len(schema.returns)

    library: Any = torch.library.Library(ORIGINALS, "IMPL")  # type: ignore[no-untyped-call]
    is_new = not hasattr(getattr(torch.ops, ORIGINALS), name)
    for overload, kernel in (name, original), (f"{name}.reporting", reporting):
        if is_new:
            _library.define(str(schema).replace(schema.name, overload, 1))
            _library.impl(overload, torch.library.fallthrough_kernel, "Autograd")
        library.impl(overload, kernel, key)
    try:
        yield
    finally:
        del library  # which removes its kernels


def _rms_norm(input: Tensor, shape: Any, weight: Any = None, eps: Any = None) -> Tensor | None:
    if not is_eager(input, weight, None) or may_be_repeated():
        return None
    return _served.rms_norm(input, shape, weight, eps)


def _instance_norm(input: Tensor, weight: Any, bias: Any, *rest: Any) -> Tensor | None:
    """Spares the composite's copy of the input, if nothing is saved or tracked."""
    mean, var, use_input_stats, momentum, eps, _ = rest
    if (
        not (is_eager(input, weight, bias) and use_input_stats and mean is None and var is None)
        or _served.is_recorded(input, weight, bias)
        or (weight is None and bias is not None)  # which torch refuses in some types
    ):
        return None
    return _served.channel_norm(input, None, None, weight, bias, True, momentum, eps, True)


COMPOSITES: dict[str, Callable[..., Tensor | None]] = {
    "rms_norm": _rms_norm,
    "instance_norm": _instance_norm,
}


@contextlib.contextmanager
def composite_served(name: str) -> Iterator[None]:
    """Serves one of COMPOSITES on the CPU as `functional` does, for the length of the block.

    A composite has no kernel to replace. One for the key CPU would keep compilers from decomposing
    it, and a backward kernel that we lent torch would have to outlast `disable()`.
    """
    op, serve = getattr(torch.ops.aten, name).default, COMPOSITES[name]
    composite = torch.library.get_kernel(op, "AutogradCPU")

    @_private.hidden_from_compiler
    def autograd(keys: Any, *args: Any) -> Any:
        output = serve(*args)
        return composite.call_boxed(keys, *args) if output is None else output

    # For calls that pass autograd by, as in inference mode. Those on every device come here.
    @_private.hidden_from_compiler
    def below(keys: Any, *args: Any) -> Any:
        output = None if torch.is_grad_enabled() else serve(*args)
        if output is not None:
            return output
        return op.redispatch(keys.remove(torch.DispatchKey.BackendSelect), *args)

    # torch.compile remembers which key has a kernel.
    remembered = getattr(op, "_dispatch_cache", {})
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    library.impl(op, autograd, "AutogradCPU", with_keyset=True)
    library.impl(op, below, "BackendSelect", with_keyset=True)
    remembered.clear()
    try:
        yield
    finally:
        del library  # which removes its kernels
        remembered.clear()
