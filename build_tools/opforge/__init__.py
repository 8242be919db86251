"""Build, check and release PyTorch C++/CUDA extension wheels."""

__version__ = "0.1.0"
