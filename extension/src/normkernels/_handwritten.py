"""A hand-written RMS norm on our kernel, once `_recognition.py` has found out what it computes.

Pickled models name `Casts`, `Form` and `new_converted`, so those must stay here.
"""

import functools
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import Parameter
from torch.nn.utils import parametrize
from torch.overrides import has_torch_function_unary

from . import _layouts, _private
from ._dispatch import is_eager, may_be_repeated
from ._form import Casts, Form, NotRecognized, compute
from ._native import normalize_rows
from ._private import are_transforms_active, count_dispatch_modes, has_tracing_state
from ._recognition import recognize
from ._served import are_plain
from ._snapshot import Snapshot

__all__ = ["Casts", "Form", "adopt", "new_converted", "restore", "set_class"]

_FORM = "_normkernels_form"
_SNAPSHOT = "_normkernels_snapshot"

_IS_COMPLETE = _private.is_complete
_HAS_CUDA_KERNELS = _private.has_kernel("normkernels::rms_norm_forward", "CUDA")


def _is_current(module: torch.nn.Module) -> bool:
    """False after a patch, and for a new layer that was made from the class of a converted one."""
    snapshot: Snapshot | None = module.__dict__.get(_SNAPSHOT)
    return snapshot is not None and snapshot.holds_for(module)


def _run(module: torch.nn.Module, x: Any) -> Tensor | None:
    """Returns None for a call that is left to the layer's own code.

    In decoding the caches are cold, and each call of a Python function takes longer than the
    kernel. So the usual call of inference has its tests, as in `is_eager`, written out here.
    """
    state = module.__dict__
    snapshot = state.get(_SNAPSHOT)
    if snapshot is None or not snapshot.holds_for(module):
        return None
    name, offset, eps, _, casts = state[_FORM]
    weight = state["_parameters"].get(name)
    if (
        _IS_COMPLETE
        and not (is_grad_enabled() or offset)
        and type(x) is Tensor
        and type(weight) is Parameter
        and forward_ad._current_level < 0
        and not (has_torch_function_unary(x) or count_dispatch_modes())
        and not (are_transforms_active() or has_tracing_state())
        and x.is_cpu
        and (dtype := x.dtype) is weight.dtype
        and (found := casts.get((dtype, dtype))) is not None
        and found[1] is found[2] is dtype
        and type(eps := state.get(eps, eps)) is float
    ):
        try:
            if x.is_contiguous():
                if found[0] is torch.float32:
                    return normalize_rows(x, weight.shape, weight, None, eps, False)
                return normalize_rows(x, weight.shape, None, None, eps, False).mul_(weight)
        except RuntimeError:
            pass  # the kernel makes the remaining checks
    return None if is_compiling() else _run_any(module, x)


def _run_any(module: torch.nn.Module, x: Any) -> Tensor | None:
    form: Form = module.__dict__[_FORM]
    weight = getattr(module, form.weight) if form.weight else None
    eps = getattr(module, form.eps) if type(form.eps) is str else form.eps
    if type(eps) is not float:
        return None
    if not (
        are_plain(x, weight)
        and not may_be_repeated()
        and (x.is_cpu or (x.is_cuda and _HAS_CUDA_KERNELS))
        and x.layout == torch.strided
        and not x.is_nested
        and x.dim() > 0
        and (weight is None or weight.shape == x.shape[-1:])
        and (casts := form.casts.get((x.dtype, None if weight is None else weight.dtype)))
    ):
        return None
    if not form.keeps_strides or _layouts.is_row_major(x):
        return compute(x, weight, form.offset, eps, casts)
    order = _layouts.memory_order(x)
    if order[-1] != x.dim() - 1 or 0 in x.stride():
        return None
    output = compute(x.permute(order), weight, form.offset, eps, casts)
    view = output.permute([order.index(dim) for dim in range(x.dim())])
    # A view could not always be changed in place, as the layer's own result can.
    return view.detach() if is_eager(view, None, None) and not view.requires_grad else view.clone()


@functools.cache
def converted_class(original: Any) -> Any:
    """A subclass of the same name, as libraries find their layers by both class and name."""

    @functools.wraps(original.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        # A compiler does best with the layer's own code, which it can fuse with its neighbours.
        is_simple = len(args) == 1 and not kwargs and not is_dynamo_compiling()
        output = _run(self, args[0]) if is_simple else None
        return original.forward(self, *args, **kwargs) if output is None else output

    def set_state(self: Any, state: Any) -> None:
        original.__setstate__(self, state)
        if _FORM in vars(self) and vars(self).get(_SNAPSHOT) is None:
            adopt(self)  # it comes from a pickle, and the class may have changed since

    def reduce(self: Any, protocol: int) -> Any:
        if type(self) is not converted:  # the user has derived a class from this one
            return original.__reduce_ex__(self, protocol)
        return new_converted, (original,), self.__getstate__()

    members = {
        "__module__": __name__,
        "_normkernels_original": original,
        "forward": forward,
        "__reduce_ex__": reduce,
        "__setstate__": set_state,
        "__prepare_scriptable__": restore,  # TorchScript compiles only the layer's own code
    }
    converted = type(original)(original.__name__, (original,), members)
    return converted


def new_converted(original: Any) -> Any:
    return object.__new__(converted_class(original))


def set_class(module: Any, new: type) -> None:
    """A parametrization puts a class of its own on top of the layer's, and that one stays."""
    if parametrize.is_parametrized(module):
        type(module).__bases__ = (new,)
    else:
        module.__class__ = new


def adopt(module: Any) -> str:
    """Converts the layer if it is an RMS norm, or else returns why it is left as it was written."""
    if _is_current(module):
        return ""
    try:
        form = recognize(restore(module))
        converted = converted_class(module.__class__)
        snapshot = Snapshot(module, {form.weight, form.eps, "training"}, converted)
        module.__class__ = converted
    except NotRecognized as reason:
        return str(reason)
    except Exception as error:  # a class may refuse to be copied or subclassed
        return f"it cannot be examined or changed: {error!r}"
    vars(module).update({_FORM: form, _SNAPSHOT: snapshot})
    return ""


def restore(module: Any) -> Any:
    own_class = parametrize.type_before_parametrizations(module)
    if original := vars(own_class).get("_normkernels_original"):
        set_class(module, original)
    for name in _FORM, _SNAPSHOT:
        vars(module).pop(name, None)
    return module
