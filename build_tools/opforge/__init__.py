"""Build, check and release PyTorch C++/CUDA extension wheels."""

from pathlib import Path

__version__ = "0.1.0"

TEMPLATES = Path(__file__).with_name("templates")
CMAKE_MODULES = Path(__file__).with_name("cmake")
