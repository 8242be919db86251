"""The parts of `[project]`, `[build-system]` and `[tool.setuptools.dynamic]` that opforge reads.

setuptools checks the rest when it packs.
"""

import glob
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opforge.base import documents, limits, tables
from opforge.base.errors import ConfigError
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.project.globs import matching

_EXTRAS = "optional-dependencies"
# pyproject-metadata judges only these, since it refuses readmes and licences that setuptools takes.
_STANDARD_KEYS = ("name", "version", "dynamic", "requires-python", "dependencies", _EXTRAS)
_TYPES: dict[str, Any] = {
    "project": dict,
    "project.dynamic": tuple[str, ...],
    "project.readme": str | dict[str, str],
    "project.license": str | dict[str, str],
    "project.license-files": tuple[str, ...],
    "build-system": dict,
    "build-system.requires": tuple[str, ...],
    "build-system.backend-path": tuple[str, ...],
    "tool.setuptools": dict,
    "tool.setuptools.dynamic": dict[str, dict],  # type: ignore[type-arg]
}
_SCM_PATHS = ("root", "version_file", "write_to")
_FIXES = {
    "project.name": 'write `name = "my-extension"` under [project]',
    "project.version": 'write `version = "0.1.0"`; or `dynamic = ["version"]`, '
    "with [tool.setuptools_scm], or with its file or attribute in [tool.setuptools.dynamic]",
    "project.requires-python": 'write it like ">=3.11"',
    "project.dependencies": 'write a list, like ["numpy>=2"]',
}


@dataclass(frozen=True)
class _Directive:
    file: str | tuple[str, ...] = ()
    attr: str = ""
    content_type: str = ""


def check_types(file: Path, document: dict[str, Any]) -> None:
    for key, kind in _TYPES.items():
        if (value := documents.value_at(document, key)) is not None:
            tables.read_table(kind, value, file, key)


def check(file: Path, document: dict[str, Any], cache: ProbeCache) -> None:
    check_types(file, document)
    table = {
        key: value for key, value in document.get("project", {}).items() if key in _STANDARD_KEYS
    }
    limits.check_versions(f"{file}: [project]", table)
    limits.check_versions(f"{file}: [build-system]", document.get("build-system"))
    # setuptools lets a static value win over `dynamic`, and the library would not.
    table["dynamic"] = (
        ["version"] if "version" not in table and "version" in table.get("dynamic", ()) else []
    )
    cache.get(("[project]", table), lambda: _check_standard(file, table))
    if (scm := scm_settings(document)) is not None:
        tables.read_table(dict, scm, file, "tool.setuptools_scm")
        for key in filter(scm.__contains__, _SCM_PATHS):
            tables.read_table(str, scm[key], file, f"tool.setuptools_scm.{key}")
    elif "version" not in table and "version" not in directives(document):
        raise ConfigError(f"{file}: [project] has no version", fix=_FIXES["project.version"])


def _check_standard(file: Path, table: dict[str, Any]) -> Findings:
    """The verdict is remembered, because this import takes a third as long as a no-op rebuild."""
    from pyproject_metadata import ConfigurationError, StandardMetadata

    try:
        with warnings.catch_warnings():  # setuptools gives its own when it packs
            warnings.simplefilter("ignore")
            StandardMetadata.from_pyproject({"project": table})
    except ConfigurationError as problem:
        fix = _FIXES.get(problem.key or "", "correct that in [project]")
        raise ConfigError(f"{file}: {problem}", fix=fix) from None
    limits.check_name(f"{file}: [project]", table["name"])
    return Findings({}, [])


def directives(document: dict[str, Any]) -> dict[str, Any]:
    """Where each dynamic field of `[project]` comes from."""
    given = document["tool"].get("setuptools", {}).get("dynamic", {})
    return {name: given[name] for name in document["project"].get("dynamic", ()) if name in given}


def scm_settings(document: dict[str, Any]) -> dict[str, Any] | None:
    """`[tool.setuptools_scm]`, if the version comes from it."""
    table = document["project"]
    is_open = "version" in table.get("dynamic", ()) and "version" not in table
    settings: dict[str, Any] | None = document["tool"].get("setuptools_scm")
    return settings if is_open and "version" not in directives(document) else None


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


def license_patterns(root: Path, patterns: list[str]) -> list[str]:
    """The patterns with `**` expanded, because setuptools would follow links that loop."""
    groups = (
        map(glob.escape, matching(root, item)) if "**" in item else [item] for item in patterns
    )
    return [pattern for group in groups for pattern in group]


def requirements(file: Path, document: dict[str, Any]) -> dict[str | None, list[str]]:
    """The static or dynamic requirements by extra; None holds the unconditional ones."""
    table, dynamic = document["project"], directives(document)
    found = {None: table.get("dependencies", []), **table.get(_EXTRAS, {})}
    listed = {None: dynamic.get("dependencies", {}), **dynamic.get(_EXTRAS, {})}
    for extra, directive in listed.items():
        text = "\n".join(documents.read_text(file.parent / n) for n in _files(file, directive))
        lines = re.sub(r"(?m)(^|[ \t])#.*|\\\n", "", text).splitlines()
        limits.check_versions(f"{file}: the file of requirements", lines)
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
