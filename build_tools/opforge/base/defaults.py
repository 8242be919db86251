"""The pinned versions of defaults.toml, one table each."""

import tomllib
from pathlib import Path
from typing import Any

_TABLES = tomllib.loads((Path(__file__).parents[1] / "defaults.toml").read_text(encoding="utf-8"))


def table(name: str) -> dict[str, Any]:
    return dict(_TABLES[name])
