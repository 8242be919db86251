"""Fast, accurate normalization kernels for PyTorch."""

try:
    from ._opforge import build_info, load
except ModuleNotFoundError as error:
    if error.name != f"{__name__}._opforge":
        raise
    raise ImportError(
        f"normkernels is not built: {__path__[0]} holds only its sources\n"
        "  fix: run `nox -s rebuild` in the checkout, or `pip install ./extension`"
    ) from None

# The modules below register their rules on operators that the libraries define.
load()
del load

from . import functional, nn, serving  # noqa: E402
from ._convert import convert, revert  # noqa: E402
from ._decompositions import decomposition_table  # noqa: E402
from ._enable import disable, enable  # noqa: E402

__all__ = [
    "build_info",
    "convert",
    "decomposition_table",
    "disable",
    "enable",
    "functional",
    "nn",
    "revert",
    "serving",
]
