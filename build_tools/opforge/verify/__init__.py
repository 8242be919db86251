"""Checks of what a build produced: the audit, the smoke test and the operator contract."""

PYPI_SIZE_LIMIT_MB = 100
