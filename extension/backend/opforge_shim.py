"""Finds the build backend: beside this file in an sdist, in ../../build_tools in a checkout."""

import sys
from pathlib import Path

_HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(_HERE if (_HERE / "opforge").is_dir() else _HERE.parents[1] / "build_tools"))

from opforge.backend import *  # noqa: E402, F403
