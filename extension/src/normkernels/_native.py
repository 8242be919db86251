"""The native operators, with each forward kernel joined to its backward kernel.

A `forward` returns its statistics in one tuple, which autograd passes through untouched: that is
quicker than tracking each of them only to mark it as not differentiable.
"""

from typing import Any

from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from . import _ops
from ._dispatch import (
    autocast_like,
    below_autograd,
    eagerly,
    is_eager,
    register,
    take_shortcut,
    without_autograd,
)
from ._meta import Gradients
from ._private import any_requires_grad


class LayerNorm(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        input, ctx.shape, weight, bias, _ = args
        output, mean, rstd = below_autograd(_ops.layer_norm_forward, args)
        ctx.save_for_backward(input, weight, bias, mean, rstd)
        return output, (mean, rstd)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Gradients:
        input, weight, bias, mean, rstd = ctx.saved_tensors
        needs = ctx.needs_input_grad
        grad_input, grad_weight, grad_bias = layer_norm_backward(
            grads[0], input, ctx.shape, weight, bias, mean, rstd, (needs[0], needs[2], needs[3])
        )
        return grad_input, None, grad_weight, grad_bias, None


class RmsNorm(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        input, ctx.shape, weight, _ = args
        output, rstd = below_autograd(_ops.rms_norm_forward, args)
        ctx.save_for_backward(input, weight, rstd)
        return output, (rstd,)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Gradients:
        input, weight, rstd = ctx.saved_tensors
        needs = ctx.needs_input_grad
        grad_input, grad_weight = rms_norm_backward(
            grads[0], None, input, ctx.shape, weight, rstd, (needs[0], needs[2])
        )
        return grad_input, None, grad_weight, None


class AddRmsNorm(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        _, _, ctx.shape, weight, _ = args
        output, total, rstd = below_autograd(_ops.add_rms_norm_forward, args)
        ctx.save_for_backward(total, weight, rstd)
        ctx.set_materialize_grads(False)  # an unused result costs no tensor of zeros
        return output, total, (rstd,)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Gradients:
        grad_output, grad_sum, _ = grads
        if grad_output is None:
            return grad_sum, grad_sum, None, None, None
        total, weight, rstd = ctx.saved_tensors
        needs = ctx.needs_input_grad
        grad_input, grad_weight = rms_norm_backward(
            grad_output, grad_sum, total, ctx.shape, weight, rstd, (needs[0] or needs[1], needs[3])
        )
        return grad_input, grad_input, None, grad_weight, None


class GroupNorm(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        input, ctx.groups, weight, bias, _ = args
        output, mean, rstd, var = below_autograd(_ops.group_norm_forward, args)
        ctx.save_for_backward(input, weight, bias, mean, rstd)
        return output, (mean, rstd, var)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Gradients:
        input, weight, bias, mean, rstd = ctx.saved_tensors
        needs = ctx.needs_input_grad
        grad_input, grad_weight, grad_bias = group_norm_backward(
            grads[0], input, ctx.groups, weight, bias, mean, rstd, (needs[0], needs[2], needs[3])
        )
        return grad_input, None, grad_weight, grad_bias, None


class BatchNorm(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        input, running_mean, _, weight, bias, _ = args
        ctx.training = running_mean is None
        output, mean, rstd, var = below_autograd(_ops.batch_norm_forward, args)
        ctx.save_for_backward(input, weight, bias, mean, rstd)
        return output, (mean, rstd, var)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Gradients:
        input, weight, bias, mean, rstd = ctx.saved_tensors
        needs = ctx.needs_input_grad
        grad_input, grad_weight, grad_bias = batch_norm_backward(
            grads[0], input, weight, bias, mean, rstd, ctx.training, (needs[0], needs[3], needs[4])
        )
        return grad_input, None, None, grad_weight, grad_bias, None


layer_norm_forward = register(_ops.layer_norm_forward, LayerNorm)
rms_norm_forward = register(_ops.rms_norm_forward, RmsNorm)
add_rms_norm_forward = register(_ops.add_rms_norm_forward, AddRmsNorm)
group_norm_forward = register(_ops.group_norm_forward, GroupNorm)
batch_norm_forward = register(_ops.batch_norm_forward, BatchNorm)
layer_norm_backward = register(_ops.layer_norm_backward)
rms_norm_backward = register(_ops.rms_norm_backward)
group_norm_backward = register(_ops.group_norm_backward)
batch_norm_backward = register(_ops.batch_norm_backward)
quantized_batch_norm = register(_ops.quantized_batch_norm)

eager_group_norm = eagerly(_ops.group_norm_forward, GroupNorm)
eager_batch_norm = eagerly(_ops.batch_norm_forward, BatchNorm)
eager_add_rms_norm = eagerly(_ops.add_rms_norm_forward, AddRmsNorm)
_eager_layer_norm = eagerly(_ops.layer_norm_forward, LayerNorm)
_eager_rms_norm = eagerly(_ops.rms_norm_forward, RmsNorm)
normalize_rows = without_autograd(_ops._normalize_rows)
normalize_planes = without_autograd(_ops._normalize_planes)


def eager_row_norm(x: Any, shape: Any, weight: Any, bias: Any, eps: Any, centered: bool) -> Tensor:
    """The output of layer_norm if `centered`, or else of rms_norm, where `is_eager` holds."""
    if not (is_grad_enabled() and any_requires_grad(x, weight, bias)):
        return normalize_rows(x, shape, weight, bias, eps, centered)
    if centered:
        return _eager_layer_norm(x, shape, weight, bias, eps)[0]
    return _eager_rms_norm(x, shape, weight, eps)[0]


def _layer_norm(x: Any, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    return eager_row_norm(x, shape, weight, bias, eps, True) if is_eager(x, weight, bias) else None


def _rms_norm(x: Any, shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    return eager_row_norm(x, shape, weight, None, eps, False) if is_eager(x, weight, None) else None


take_shortcut(_ops.layer_norm, _layer_norm)
take_shortcut(_ops.rms_norm, _rms_norm)
autocast_like(_ops.layer_norm_forward, "layer_norm")
autocast_like(_ops.rms_norm_forward, "rms_norm")
autocast_like(_ops.group_norm_forward, "group_norm")
