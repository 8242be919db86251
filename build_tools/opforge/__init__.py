"""Build, check and release the wheels of PyTorch extensions."""

__version__ = "0.2.0"
