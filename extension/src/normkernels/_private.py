"""The private names of torch that make calls quick. Any release of torch may drop one.

Then `is_complete` is false, and normkernels keeps to what is public: `functional` hands its calls
to torch, and the operators run their decompositions.
"""

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import torch

is_complete = True


def _find(path: str) -> Any:
    global is_complete
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        is_complete = False
        return None


any_requires_grad = _find("_C._any_requires_grad")
are_transforms_active = _find("_C._are_functorch_transforms_active")
after_autograd = _find("_C._after_autograd_keyset")
count_dispatch_modes = _find("_C._len_torch_dispatch_stack")
below_autograd = _find("_C._AutoDispatchBelowADInplaceOrView")
saving_hooks = _find("_C._autograd._top_saved_tensors_default_hooks")
has_tracing_state = getattr(torch._C, "_is_tracing", bool)
unwrap_if_dead = _find("_C._functorch.unwrap_if_dead")
# What tensors are while torch.compile or torch.export traces.
traced_types = (
    _find("_subclasses.FakeTensor"),
    _find("_subclasses.functional_tensor.FunctionalTensor"),
)
_has_kernel = _find("_C._dispatch_has_kernel_for_dispatch_key")

# `has_tangent` reads these, and `_dispatch.py` reads an operator's `_op` and `_handle`.
_find("autograd.forward_ad._current_level")
_find("_C._is_fwd_grad_enabled")
_find("_unpack_dual")
_find("ops.aten.add.Tensor._op")
_find("ops.aten.add.Tensor._handle.redispatch_boxed")

# TorchScript is on its way out of torch. Without it, there is nothing to detect.
is_scripting = getattr(getattr(torch, "jit", None), "is_scripting", bool)
is_tracing = getattr(getattr(torch, "jit", None), "is_tracing", bool)


def has_kernel(name: str, key: str) -> bool:
    return _has_kernel is not None and bool(_has_kernel(name, key))


def hidden_from_compiler(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break, torch.compile would trace the Python that the dispatcher calls."""
    with contextlib.suppress(AttributeError):
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
    return kernel
