"""A user's own RMS norms. Stored models name these classes, so they never move or change."""

import torch


class Scaled(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.tiny = torch.nn.Parameter(torch.rand(width) + 0.5), 0.01

    def forward(self, x):
        unit = x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + self.tiny)
        return self.weight * unit.to(x.dtype)


class Offset(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(width))

    def forward(self, x):
        unit = x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 0.001)
        return (unit * (1.0 + self.gain.float())).type_as(x)
