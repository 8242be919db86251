"""Normalization functions, with the names and signatures of `torch.nn.functional`."""

from collections.abc import Sequence

from torch import Tensor

from . import _meta, _native

__all__ = [
    "add_rms_norm",
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "quantized_batch_norm",
    "rms_norm",
]


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes the trailing dimensions to zero mean and unit variance."""
    return _native.layer_norm_forward(input, normalized_shape, weight, bias, eps)[0]


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divides the trailing dimensions by their root mean square."""
    return _native.rms_norm_forward(input, normalized_shape, weight, eps)[0]


def add_rms_norm(
    input: Tensor,
    residual: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns `rms_norm(input + residual)` and `input + residual`, from one kernel."""
    output, total, _ = _native.add_rms_norm_forward(input, residual, normalized_shape, weight, eps)
    return output, total


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes each group of channels of each sample."""
    return _native.group_norm_forward(input, num_groups, weight, bias, eps)[0]


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes each channel: in training over the batch, otherwise by the running statistics."""
    if not training:
        if running_mean is None and running_var is None:
            raise RuntimeError("running_mean and running_var are needed when not training")
        return _native.batch_norm_forward(input, running_mean, running_var, weight, bias, eps)[0]

    output, mean, _, var = _native.batch_norm_forward(input, None, None, weight, bias, eps)
    if input.numel() != 0:
        count = input.numel() // input.shape[1]
        if count == 1:
            raise ValueError(
                f"Expected more than 1 value per channel when training, got size {input.shape}"
            )
        _track(running_mean, running_var, mean, var, count, momentum)
    return output


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes each channel of each sample, by its own or by the running statistics."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)

    output, mean, _, var = _native.group_norm_forward(input, None, weight, bias, eps)
    if input.numel() != 0:
        count = input.numel() // mean.numel()
        if count == 1:
            raise ValueError(
                f"Expected more than 1 spatial element when training, got size {input.shape}"
            )
        if running_mean is not None or running_var is not None:
            _track(running_mean, running_var, mean.mean(0), var.mean(0), count, momentum)
    return output


def quantized_batch_norm(
    input: Tensor,
    input_scale: float,
    input_zero_point: int,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    eps: float,
    output_scale: float,
    output_zero_point: int,
    relu: bool = False,
) -> Tensor:
    """Inference batch_norm on int8 or uint8, where a value q stands for scale * (q - zero_point).

    The per-channel tensors are float32. Results round half to even and saturate.
    """
    return _native.quantized_batch_norm(  # type: ignore[return-value]
        input,
        input_scale,
        input_zero_point,
        weight,
        bias,
        mean,
        var,
        eps,
        output_scale,
        output_zero_point,
        relu,
    )


def _track(
    running_mean: Tensor | None,
    running_var: Tensor | None,
    mean: Tensor,
    var: Tensor,
    count: int,
    momentum: float,
) -> None:
    """Moves the running statistics toward those of `count` values, with the variance unbiased."""
    if running_mean is None and running_var is None:
        return
    if running_mean is None or running_var is None:
        raise RuntimeError("running_mean and running_var must be given together")
    # Both are checked before either changes.
    dtype = running_mean.dtype if running_mean.is_floating_point() else mean.dtype
    _meta.check("running_mean", running_mean, mean, dtype, mean.shape)
    _meta.check("running_var", running_var, mean, dtype, mean.shape)
    unbiased = momentum * count / (count - 1)
    for running, statistic, share in (running_mean, mean, momentum), (running_var, var, unbiased):
        # A 16-bit average is rounded once. (lerp_ would do, but vmap has no rule for it.)
        wide = running if dtype == statistic.dtype else running.to(statistic.dtype)
        wide.sub_(wide, alpha=momentum).add_(statistic, alpha=share)
        if wide is not running:
            running.copy_(wide)
