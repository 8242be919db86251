"""Checks for opforge's optional dependencies before the code that needs them is imported."""

from importlib.util import find_spec

from opforge.base.errors import ConfigError

_RELEASE = ("abi3audit", "auditwheel", "cibuildwheel", "torch_abi_audit", "twine", "uv")


def require_release_extra() -> None:
    if missing := [module for module in _RELEASE if find_spec(module) is None]:
        raise ConfigError(
            "this command needs opforge's `release` extra",
            f"missing: {', '.join(missing)}",
            fix="under Python 3.11 or newer, run pip install './opforge[release]'",
        )
