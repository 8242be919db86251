"""The pinned versions of defaults.toml, one table each."""

from pathlib import Path
from typing import Any

from opforge.base import toml

_TABLES = toml.loads((Path(__file__).parents[1] / "defaults.toml").read_text(encoding="utf-8"))


def table(name: str) -> dict[str, Any]:
    return dict(_TABLES[name])
