import torch  # noqa: F401

from operators_demo._opforge import load

load()
