"""Loads its library by itself."""

from __future__ import annotations

import torch  # noqa: F401

from ._C import answer, threads  # noqa: F401
