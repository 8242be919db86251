from formulas import _ops  # noqa: F401
