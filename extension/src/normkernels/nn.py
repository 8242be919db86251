"""Normalization modules. Each is a subclass of its namesake in `torch.nn`, with our kernel."""

from typing import Any, cast, no_type_check

import torch
from torch import Tensor
from torch.fx import Proxy

from . import functional
from ._private import is_scripting

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "RMSNorm",
]


def _is_leaf_of_trace(module: torch.nn.Module, input: object) -> bool:
    return isinstance(input, Proxy) and getattr(input.tracer, "root", module) is not module


def _record_leaf(module: torch.nn.Module, input: Any) -> Tensor:
    """Has torch.fx record one call of the module, as it does for those of `torch.nn`.

    Traced through, the module's checks would fail, and its mode would be fixed for good.
    """
    path = input.tracer.path_of_module(module)
    if any(vars(module).get(hooks) for hooks in ("_forward_hooks", "_forward_pre_hooks")):
        # They are being traced, so the graph must not run them again.
        return cast(Tensor, input.tracer.create_proxy("get_attr", path, (), {}).forward(input))
    return cast(Tensor, input.tracer.create_proxy("call_module", path, (input,), {}))


class LayerNorm(torch.nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(torch.nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(torch.nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm:
    def forward(self: Any, input: Tensor) -> Tensor:
        if not is_scripting():  # noqa: SIM102, as TorchScript must see this test alone
            if _is_leaf_of_trace(self, input):
                return _record_leaf(self, input)
        self._check_input_dim(input)
        momentum = 0.0 if self.momentum is None else self.momentum
        if self.training and self.track_running_stats:  # noqa: SIM102
            if self.num_batches_tracked is not None:
                self.num_batches_tracked.add_(1)
                if self.momentum is None:  # a cumulative average
                    momentum = 1.0 / float(self.num_batches_tracked)
        uses_running = not self.training or self.track_running_stats
        return functional.batch_norm(
            input,
            self.running_mean if uses_running else None,
            self.running_var if uses_running else None,
            self.weight,
            self.bias,
            self.training or (self.running_mean is None and self.running_var is None),
            momentum,
            self.eps,
        )


class BatchNorm1d(_BatchNorm, torch.nn.BatchNorm1d):
    pass


class BatchNorm2d(_BatchNorm, torch.nn.BatchNorm2d):
    pass


class BatchNorm3d(_BatchNorm, torch.nn.BatchNorm3d):
    pass


class _InstanceNorm:
    @no_type_check  # TorchScript cannot read the comments that would satisfy a type checker
    def forward(self, input: Tensor) -> Tensor:
        if is_scripting():  # which cannot call the inherited method
            self._check_input_dim(input)
            if input.dim() == self._get_no_batch_dim():
                return self._handle_no_batch_input(input)
            return self._apply_instance_norm(input)
        else:  # noqa: RET505, as TorchScript skips only a branch
            if _is_leaf_of_trace(self, input):
                return _record_leaf(self, input)
            # This checks the input, adds a batch dimension if needed, and calls the next method.
            return super().forward(input)

    def _apply_instance_norm(self: Any, input: Tensor) -> Tensor:
        return functional.instance_norm(
            input,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            0.0 if self.momentum is None else self.momentum,
            self.eps,
        )


class InstanceNorm1d(_InstanceNorm, torch.nn.InstanceNorm1d):
    pass


class InstanceNorm2d(_InstanceNorm, torch.nn.InstanceNorm2d):
    pass


class InstanceNorm3d(_InstanceNorm, torch.nn.InstanceNorm3d):
    pass
