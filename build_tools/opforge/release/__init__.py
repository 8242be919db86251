"""From a project to an index: sdist, cibuildwheel, audit, smoke matrix, publication."""

from importlib.util import find_spec

from opforge.base.errors import ConfigError

PYPI_SIZE_LIMIT_MB = 100

_EXTRA = ("abi3audit", "auditwheel", "cibuildwheel", "elftools", "torch_abi_audit", "twine", "uv")


def require_extra() -> None:
    if missing := [module for module in _EXTRA if find_spec(module) is None]:
        raise ConfigError(
            "this command needs opforge's `release` extra",
            f"missing: {', '.join(missing)}",
            fix="install opforge again with it, as in pip install './opforge[release]'",
        )
