import torch

from ._opforge import build_info, load

load()

from . import _ops  # noqa: E402

__all__ = ["build_info"]


@torch.library.register_fake(_ops.scale)
def _(input, factor=2.0):
    return torch.empty_like(input)


@torch.library.register_vmap(_ops.scale)
def _(info, in_dims, input, factor=2.0):
    return _ops.scale(input, factor), in_dims[0]
