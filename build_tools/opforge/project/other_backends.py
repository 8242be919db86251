"""Refuses metadata that a project still keeps where only its former build backend would look."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opforge.base import documents
from opforge.base.errors import ConfigError
from opforge.project import metadata

# For each key of [project], the tables below [tool] that may take its place.
_TABLES = {
    "dependencies": (
        "poetry.dependencies",
        "flit.metadata.requires",
        "hatch.metadata.hooks.requirements_txt",
        "scikit-build.metadata.dependencies",
        "setuptools.dynamic.dependencies",
    ),
    "optional-dependencies": (
        "poetry.extras",
        "flit.metadata.requires-extra",
        "setuptools.dynamic.optional-dependencies",
    ),
    "scripts": ("poetry.scripts", "flit.scripts"),
}
# The first match of each has the requirements, and the second finds their names.
_FILES = {
    "setup.cfg": (r"(?m)^install_requires *=(.*(?:\n[ \t].*)*)", r"(?m)^\s*([\w.-]+)"),
    "setup.py": (r"(?m)^[^#\n]*\binstall_requires *= *\[([^\]]*)", r"""(?:^|,)\s*["']([\w.-]+)"""),
}
_NEVER_DROPPED = {"python", "torch"}


def refuse_dropped_metadata(file: Path, document: dict[str, Any]) -> None:
    given = {*document["project"], *metadata.directives(document)}
    for key, place in _places(file.parent, document["tool"]):
        if key not in given:
            fix = f"write them as `{key}` in [project]"
            if "setuptools" in place:
                fix = f'add "{key}" to `dynamic` in [project]'
            raise ConfigError(f"{file}: the wheel would lack the {key} in {place}", fix=fix)


def _places(root: Path, tools: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, tables in _TABLES.items():
        for table in tables:
            value = documents.value_at(tools, table)
            if isinstance(value, dict | list) and {*map(str, value)} - _NEVER_DROPPED:
                yield key, f"[tool.{table}]"
    for name, (listing, item) in _FILES.items():
        text = (root / name).read_text("latin-1") if (root / name).is_file() else ""
        if (found := re.search(listing, text)) and {*re.findall(item, found[1])} - _NEVER_DROPPED:
            yield "dependencies", f"install_requires of {name}"
