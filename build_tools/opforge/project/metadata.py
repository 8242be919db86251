"""The parts of `[project]`, `[build-system]` and `[tool.setuptools.dynamic]` that opforge reads.

setuptools checks the rest when it packs.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opforge.base import documents, tables
from opforge.base.errors import ConfigError

_DISTRIBUTION_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?"
_EXTRAS = "optional-dependencies"
_TYPES: dict[str, Any] = {
    "project": dict,
    "project.version": str,
    "project.requires-python": str,
    "project.dynamic": tuple[str, ...],
    "project.dependencies": tuple[str, ...],
    "project.optional-dependencies": dict[str, tuple[str, ...]],
    "project.readme": str | dict[str, str],
    "project.license": str | dict[str, str],
    "project.license-files": tuple[str, ...],
    "build-system": dict,
    "build-system.requires": tuple[str, ...],
    "build-system.backend-path": tuple[str, ...],
    "tool.setuptools": dict,
    "tool.setuptools.dynamic": dict[str, dict],  # type: ignore[type-arg]
}


@dataclass(frozen=True)
class _Directive:
    file: str | tuple[str, ...] = ()
    attr: str = ""
    content_type: str = ""


def check_types(file: Path, document: dict[str, Any]) -> None:
    for key, kind in _TYPES.items():
        value: Any = document
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if value is not None:
            tables.read_table(kind, value, file, key)


def check(file: Path, document: dict[str, Any]) -> None:
    check_types(file, document)
    table = document.get("project", {})
    name = table.get("name")
    if not isinstance(name, str) or not re.fullmatch(_DISTRIBUTION_NAME, name):
        raise ConfigError(
            f"{file}: [project] has no valid name",
            fix='add `name = "my-extension"` under [project]',
        )
    if "version" not in table and "version" not in directives(document):
        raise ConfigError(
            f"{file}: [project] has no version",
            fix='add `version = "0.1.0"`; or `dynamic = ["version"]`, '
            "with its file or attribute in [tool.setuptools.dynamic]",
        )


def directives(document: dict[str, Any]) -> dict[str, Any]:
    """Where each dynamic field of `[project]` comes from."""
    given = document["tool"].get("setuptools", {}).get("dynamic", {})
    return {name: given[name] for name in document["project"].get("dynamic", ()) if name in given}


def named_files(file: Path, document: dict[str, Any]) -> list[str]:
    """What setuptools will read. It takes a missing file for an empty one, so version 0.0.0."""
    table = document["project"]
    readme = table.get("readme")
    texts = ({"file": readme} if isinstance(readme, str) else readme, table.get("license"))
    found = [text["file"] for text in texts if isinstance(text, dict) and "file" in text]
    for name, value in directives(document).items():
        for directive in value.values() if name == _EXTRAS else [value]:
            found += _files(file, directive)
    return found


def requirements(file: Path, document: dict[str, Any]) -> dict[str | None, list[str]]:
    """The static or dynamic requirements by extra; None holds the unconditional ones."""
    table, dynamic = document["project"], directives(document)
    found = {None: table.get("dependencies", []), **table.get(_EXTRAS, {})}
    listed = {None: dynamic.get("dependencies", {}), **dynamic.get(_EXTRAS, {})}
    for extra, directive in listed.items():
        text = "\n".join(documents.read_text(file.parent / n) for n in _files(file, directive))
        lines = re.sub(r"(?m)(^|[ \t])#.*|\\\n", "", text).splitlines()
        found[extra] = [*found.get(extra, ()), *filter(None, map(str.strip, lines))]
    return found


def dynamic_version_text(file: Path, document: dict[str, Any], roots: list[Path]) -> list[str]:
    """Lines that change when a dynamic version does. Asking setuptools would take a second."""
    directive = directives(document).get("version", {})
    *modules, name = directive.get("attr", "").split(".")
    sources = [file.parent / path for path in _files(file, directive)]
    for module in (root.joinpath(*modules) for root in roots if modules):
        sources += [module / "__init__.py", module.with_suffix(".py")]
    texts = [source.read_text("latin-1") for source in sources if source.is_file()]
    return [line for text in texts for line in text.splitlines() if name in line]


def _files(file: Path, directive: object) -> tuple[str, ...]:
    named = tables.read_table(_Directive, directive, file, "tool.setuptools.dynamic").file
    return (named,) if isinstance(named, str) else named
