import torch
from stored import _ops

print("scaled twice:", _ops.scale_twice(torch.ones(1)).item())
