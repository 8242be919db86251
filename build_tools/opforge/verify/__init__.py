"""Checks of what a build produced: the audit, the smoke test and the operator contract."""

from typing import Literal

PYPI_SIZE_LIMIT_MB = 100
Coverage = Literal["ran", "loaded only", "not loaded", "not built"]
"""How far a smoke test got with the CPU code, or with an accelerator's."""
