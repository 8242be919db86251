"""Each operator's Python kernel, for a device or a build that has no compiled one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor

from . import _meta, _ops
from ._decompositions import decomposition_table
from ._meta import Shape

if TYPE_CHECKING:
    from torch._ops import OpOverload


def checked(op: "OpOverload") -> Callable[..., Any]:
    """A native operator's decomposition, after the checks that its compiled kernel makes."""
    decomposition = decomposition_table()[op]
    fake = getattr(_meta, decomposition.__name__)

    def kernel(*args: Any) -> Any:
        fake(*args)
        return decomposition(*args)

    return kernel


layer_norm_forward = checked(_ops.layer_norm_forward)
layer_norm_backward = checked(_ops.layer_norm_backward)
rms_norm_forward = checked(_ops.rms_norm_forward)
add_rms_norm_forward = checked(_ops.add_rms_norm_forward)
rms_norm_backward = checked(_ops.rms_norm_backward)
group_norm_forward = checked(_ops.group_norm_forward)
group_norm_backward = checked(_ops.group_norm_backward)
batch_norm_forward = checked(_ops.batch_norm_forward)
batch_norm_backward = checked(_ops.batch_norm_backward)
quantized_batch_norm = checked(_ops.quantized_batch_norm)


def normalize_rows(
    input: Tensor, shape: Shape, weight: Any, bias: Any, eps: float | None, centered: bool
) -> Any:
    if centered:
        return layer_norm_forward(input, shape, weight, bias, eps)[0]
    return rms_norm_forward(input, shape, weight, eps)[0]


def normalize_planes(input: Tensor, weight: Any, bias: Any, eps: float) -> Any:
    return group_norm_forward(input.contiguous(), None, weight, bias, eps)[0]


# The composite operators, as in csrc/ops/composites.cpp.


def layer_norm(*args: Any) -> Tensor:
    return _ops.layer_norm_forward(*args)[0]


def rms_norm(*args: Any) -> Tensor:
    return _ops.rms_norm_forward(*args)[0]


def add_rms_norm(*args: Any) -> tuple[Tensor, Tensor]:
    return _ops.add_rms_norm_forward(*args)[:2]


def group_norm(*args: Any) -> Tensor:
    return _ops.group_norm_forward(*args)[0]


def instance_norm(input: Tensor, *args: Any) -> Tensor:
    return _ops.group_norm_forward(input, None, *args)[0]


def batch_norm(*args: Any) -> Tensor:
    return _ops.batch_norm_forward(*args)[0]
