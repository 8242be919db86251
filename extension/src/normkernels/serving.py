"""A trained layer as a protobuf message: export it for a serving program, and load it back.

The message is `LayerStatistics` of normkernels/proto/statistics.proto.
"""

import importlib
import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from . import functional

__all__ = ["FORMAT_VERSION", "LayerStatistics", "Quantization"]

FORMAT_VERSION = 1

_KINDS: dict[type[torch.nn.Module], str] = {
    torch.nn.LayerNorm: "layer_norm",
    torch.nn.RMSNorm: "rms_norm",
    torch.nn.BatchNorm1d.__bases__[0]: "batch_norm",  # that of every rank, and of SyncBatchNorm
    torch.nn.GroupNorm: "group_norm",
    torch.nn.InstanceNorm1d.__bases__[0]: "instance_norm",
}
# Each field of the message that holds a tensor, and the module's name for it.
_TENSORS = {"mean": "running_mean", "variance": "running_var", "weight": "weight", "bias": "bias"}
_QUANTIZATIONS = ("input_quantization", "output_quantization")


class Quantization(NamedTuple):
    """A stored value q stands for scale * (q - zero_point)."""

    scale: float
    zero_point: int


@dataclass(frozen=True, eq=False)
class LayerStatistics:
    """One layer's settings, statistics and parameters. Tensors are float64, on the CPU."""

    kind: str
    eps: float | None
    shape: tuple[int, ...]
    groups: int = 0
    mean: Tensor | None = None
    variance: Tensor | None = None
    weight: Tensor | None = None
    bias: Tensor | None = None
    input_quantization: Quantization | None = None
    output_quantization: Quantization | None = None

    @classmethod
    def from_module(
        cls,
        module: torch.nn.Module,
        input_quantization: tuple[float, int] | None = None,
        output_quantization: tuple[float, int] | None = None,
    ) -> Self:
        """Copies a normalization module, ours or torch's. A quantization is (scale, zero point)."""
        tensors = {
            field: tensor.detach().cpu().to(torch.float64, copy=True)
            for field, name in _TENSORS.items()
            if (tensor := getattr(module, name, None)) is not None
        }
        return cls(
            *_describe(module),
            **tensors,
            input_quantization=input_quantization and Quantization(*input_quantization),
            output_quantization=output_quantization and Quantization(*output_quantization),
        )

    def to_bytes(self) -> bytes:
        message = _messages().LayerStatistics(
            format_version=FORMAT_VERSION,
            kind=self.kind.upper(),
            eps=self.eps,
            shape=self.shape,
            groups=self.groups,
            **{f: t.flatten().tolist() for f in _TENSORS if (t := getattr(self, f)) is not None},
            **{f: q._asdict() for f in _QUANTIZATIONS if (q := getattr(self, f)) is not None},
        )
        return bytes(message.SerializeToString())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises ValueError for anything but a consistent message of a known version."""
        message = _messages().LayerStatistics()
        from google.protobuf.message import DecodeError

        try:
            message.ParseFromString(data)
        except DecodeError as error:
            raise ValueError(f"not a LayerStatistics message: {error}") from None
        if message.format_version != FORMAT_VERSION:
            raise ValueError(
                f"the message has format version {message.format_version}, "
                f"but this normkernels reads version {FORMAT_VERSION}"
            )
        kinds = {message.Kind.Value(kind.upper()): kind for kind in _KINDS.values()}
        if message.kind not in kinds:
            raise ValueError(f"the message has an unknown kind, {message.kind}")
        kind, shape = kinds[message.kind], tuple(message.shape)
        if not shape or min(shape) < 0:
            raise ValueError(f"the message has an impossible shape, {list(shape)}")
        if kind != "rms_norm" and not message.HasField("eps"):
            raise ValueError("the message has no eps")

        fields: dict[str, Any] = {}
        for field in _TENSORS:
            if values := list(getattr(message, field)):
                if len(values) != math.prod(shape):
                    raise ValueError(f"{field} has {len(values)} values for shape {list(shape)}")
                fields[field] = torch.tensor(values, dtype=torch.float64, device="cpu").view(shape)
        for field in filter(message.HasField, _QUANTIZATIONS):
            quantization = getattr(message, field)
            fields[field] = Quantization(quantization.scale, quantization.zero_point)
        eps = message.eps if message.HasField("eps") else None
        return cls(kind, eps, shape, message.groups, **fields)

    def load_into(self, module: torch.nn.Module) -> None:
        """Sets eps and the tensors of a module of the same kind and shape, or changes nothing."""
        kind, _, shape, groups = _describe(module)
        if (kind, shape, groups) != (self.kind, self.shape, self.groups):
            raise ValueError(f"a {self.kind} of shape {list(self.shape)} does not fit {module}")
        pairs = [(getattr(module, name, None), getattr(self, f)) for f, name in _TENSORS.items()]
        for field, (target, source) in zip(_TENSORS, pairs, strict=True):
            if (target is None) != (source is None):
                raise ValueError(f"only one of the statistics and {module} has a {field}")
        with torch.no_grad():
            for target, source in pairs:
                if target is not None:
                    target.copy_(source)
        module.eps = self.eps  # type: ignore[assignment]

    def quantized_batch_norm(self, input: Tensor, relu: bool = False) -> Tensor:
        """Runs the layer on an int8 or uint8 tensor."""
        weight, bias, mean, variance = (
            None if tensor is None else tensor.float().to(input.device)
            for tensor in (self.weight, self.bias, self.mean, self.variance)
        )
        if mean is None or variance is None or self.eps is None:
            raise ValueError(f"this {self.kind} has no running statistics")
        source, target = self.input_quantization, self.output_quantization
        if source is None or target is None:
            raise ValueError("these statistics lack an input or an output quantization")
        return functional.quantized_batch_norm(
            input, *source, weight, bias, mean, variance, self.eps, *target, relu
        )


def _describe(module: Any) -> tuple[str, float | None, tuple[int, ...], int]:
    """The module's kind, eps, shape and groups."""
    kind = next((kind for base, kind in _KINDS.items() if isinstance(module, base)), None)
    if kind is None:
        raise TypeError(f"{type(module).__name__} is not a normalization module")
    if kind == "group_norm":
        return kind, module.eps, (module.num_channels,), module.num_groups
    if kind in ("layer_norm", "rms_norm"):
        return kind, module.eps, tuple(module.normalized_shape), 0
    return kind, module.eps, (module.num_features,), 0


def _messages() -> ModuleType:
    try:
        return importlib.import_module(f"{__package__}.proto.statistics_pb2")
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("google"):
            raise
        raise ImportError(
            "reading and writing LayerStatistics needs protobuf\n  fix: pip install protobuf"
        ) from None
