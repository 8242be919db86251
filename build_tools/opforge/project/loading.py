"""Reads a project from its pyproject.toml."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opforge.base import documents, tables
from opforge.base.errors import ConfigError, near_match
from opforge.inputs.probe_cache import ProbeCache
from opforge.project import metadata, requirements, validation
from opforge.project.flags import RERUN_SETUP, SETUP_ARGS
from opforge.project.globs import expand, spelled_once
from opforge.project.model import BUILD_FOLDER, SCIKIT_BUILD, SETUP_PY, Project
from opforge.project.settings import Flag, Settings, joined

_KEYS_BESIDE_OWN_BUILD = (
    "build-torch",
    "flags",
    "inputs",
    "release",
    "smoke",
    "system-libraries",
    "test-requires",
)


def load(root: Path, *, check_files: bool = True) -> Project:
    """`check_files=False` is for `clean`, which must work though sources are missing."""
    project = load_settings(root)
    if project.has_own_build:
        return project
    metadata.check(project.file, project.document, ProbeCache(project.build_root))
    if not check_files:
        return project
    validation.check_files(project.file, project.document, project.settings)
    return with_sources(project, {})


def with_sources(project: Project, named: Mapping[str, Path]) -> Project:
    """With its patterns matched. `named` has the `{NAME}` folders that are ready."""
    root, settings = project.root, project.settings
    matches: dict[tuple[str, ...], tuple[str, ...]] = {}
    for kind, binaries in (("libraries", settings.libraries), ("tests", settings.tests)):
        for name, binary in binaries.items():
            where = f'{project.file}: {kind}."{name}"'
            lists = [
                item for part in binary.all_inputs for item in (part.sources, part.isa_sources)
            ]
            found = [
                matches.get(item) or expand(root, item, where, BUILD_FOLDER, named)
                for item in lists
            ]
            matches.update(zip(lists, spelled_once(root, found), strict=True))
    return replace(project, matches=matches)


def enclosing_project() -> Path:
    """The working folder, or the nearest project above it that is the user's own."""
    here = Path.cwd()
    for depth, folder in enumerate([here, *here.parents]):
        found = [
            path for name in ("pyproject.toml", "setup.py") if (path := folder / name).exists()
        ]
        if found and (
            depth == 0 or all(path.stat().st_uid == here.stat().st_uid for path in found)
        ):
            return folder if depth else Path()
        if (folder / ".git").exists():
            break
    return Path()


def load_settings(root: Path) -> Project:
    """Only `[tool.opforge]` is checked. That needs no library beyond Python's own."""
    root = Path(os.path.realpath(root))  # `resolve` would raise for a link that loops
    file = root / "pyproject.toml"
    has_setup_py = os.path.isfile(root / "setup.py")
    if not (has_setup_py or os.path.isfile(file)):
        raise ConfigError(
            f"there is no pyproject.toml in {root}",
            fix="name the project's folder, or start one with `opforge init DIR`",
        )
    document = documents.read_toml(file) if os.path.isfile(file) else {}
    builder = SCIKIT_BUILD if _uses_scikit_build(document, has_setup_py) else SETUP_PY
    if (has_setup_py or builder != SETUP_PY) and (
        project := _of_own_build(root, document, builder)
    ):
        return project
    table = _own_table(file, document)
    validation.check_quoting(file, table)
    settings = tables.read_table(Settings, table, file, "tool.opforge")
    libraries = {}
    for name, library in settings.libraries.items():
        others = tuple(other for other in settings.common.libraries if other != name)
        libraries[name] = joined(library, replace(settings.common, libraries=others), library)
    settings = replace(settings, libraries=libraries)
    validation.check(file, settings)
    return Project(root, document, settings, {})


def _uses_scikit_build(document: dict[str, Any], has_setup_py: bool) -> bool:
    """Directly, or behind opforge's backend."""
    backend = documents.value_at(document, "build-system.build-backend")
    is_required = "scikit_build_core" in map(requirements.name_of, requirements.declared(document))
    is_behind = backend == "opforge.backend" and is_required and not has_setup_py
    return backend == "scikit_build_core.build" or is_behind


def _of_own_build(root: Path, document: dict[str, Any], builder: str) -> Project | None:
    """None if the settings describe the build."""
    file, tools = root / "pyproject.toml", document.get("tool", {})
    table = tools.get("opforge", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict) or "libraries" in table:
        return None
    if "opforge" not in tools and (typo := near_match("opforge", tools, cutoff=0.8)):
        raise ConfigError(f"{file} has no [tool.opforge] table", fix=f"rename [tool.{typo}]")
    for key in sorted(table.keys() - {*_KEYS_BESIDE_OWN_BUILD}):
        raise ConfigError(
            f"{file}: [tool.opforge] has no libraries, so {builder} builds and ignores '{key}'",
            fix=f"add the libraries, or keep only these keys: {', '.join(_KEYS_BESIDE_OWN_BUILD)}",
        )
    fixed = {"packages": [], "libraries": {}, "libraries-optional": True, "abi": "aten"}
    settings = tables.read_table(Settings, table | fixed, file, "tool.opforge")
    metadata.check_types(file, document)
    known = {"project": {"name": root.name}, "tool": {"opforge": table}}
    return Project(
        root,
        document | known,
        settings,
        {},
        has_own_build=True,
        builder=builder,
        build_imports_torch=True,
        build_switches={
            RERUN_SETUP: Flag(help=f"Run {builder} even if nothing seems to have changed")
        },
        build_options=(SETUP_ARGS,),
    )


def _own_table(file: Path, document: dict[str, Any]) -> object:
    tools = document.get("tool")
    if isinstance(tools, dict) and "opforge" in tools:
        return tools["opforge"]
    typo = near_match("opforge", tools, cutoff=0.8) if isinstance(tools, dict) else None
    raise ConfigError(
        f"{file} has no [tool.opforge] table",
        fix=f"rename [tool.{typo}]" if typo else "add one, or name the folder of another project",
    )
