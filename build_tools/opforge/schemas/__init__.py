"""JSON schemas of `[tool.opforge]` and ops.yaml, which ci/reference.py writes."""

import json
from pathlib import Path


def for_validate_pyproject(tool: str) -> object:
    return json.loads(Path(__file__).with_name(f"{tool}.schema.json").read_bytes())
