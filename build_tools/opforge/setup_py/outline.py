"""What a release must know of a project's own build before it builds, in the form of settings."""

import re
import tarfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.metadata import parse_email

import opforge
from opforge.base.errors import ConfigError
from opforge.base.versions import release_of
from opforge.cxx.command import words_of
from opforge.plan.abi import targeted_torch
from opforge.project import origin, requirements
from opforge.project.globs import walk
from opforge.project.model import SETUP_PY, Project
from opforge.project.settings import FIRST_STABLE_TORCH, LibrarySettings
from opforge.setup_py.simulation.setup_run import SetupRun
from opforge.setup_py.simulation.simulator import Simulator

_SOURCES, _SETTINGS = ("setup.py",), ("pyproject.toml",)
_REPLACEABLE = re.compile(r"setuptools\.build_meta(:__legacy__)?|scikit_build_core\.build")


def with_our_backend(project: Project) -> Project:
    """A release builds its wheels from an sdist, which then holds a copy of opforge."""
    table = project.document.get("build-system", {})
    backend = table.get("build-backend", "setuptools.build_meta")
    if backend == "opforge.backend":
        return project
    if not _REPLACEABLE.fullmatch(backend):
        raise ConfigError(
            f"a release builds through [build-system], and that of {project.root} is {backend}",
            fix=f'in pyproject.toml, add "{origin.requirement()}" to its requires, '
            'and set build-backend = "opforge.backend"',
        )
    needed = [*requirements.declared(project.document), f"opforge @ file://{opforge.__path__[0]}"]
    ours = {"requires": needed, "build-backend": "opforge.backend"}
    return replace(project, document=project.document | {"build-system": ours})


def of_sdist(project: Project, sdist: Path, asked_for: list[str]) -> tuple[Project, list[str]]:
    """`outline` for scikit-build-core, from the sdist that it has made."""
    with tarfile.open(sdist) as archive:
        members = {item.name.partition("/")[2]: item for item in archive if item.isfile()}
        listing = archive.extractfile(members.pop("PKG-INFO"))
        stated, _ = parse_email(listing.read() if listing else b"")
    needed = [*requirements.declared(project.document), *asked_for, "setuptools"]
    outlined = replace(
        project,
        document=_document(project, stated, needed),
        settings=replace(project.settings, libraries=_built_by_cmake(project)),
        matches={(): (), _SETTINGS: _SETTINGS},
    )
    return outlined, sorted(members)


def _built_by_cmake(project: Project) -> dict[str, LibrarySettings]:
    """Only a build could tell what they are, so a project with CUDA sources gets both variants."""
    has_cuda = any(name.endswith(".cu") for name in walk(project.root, [project.root / "build"]))
    sources = _SOURCES if project.builder == SETUP_PY else _SETTINGS
    flags = {"cpu": "NO_CUDA", "cuda": "USE_CUDA"} if has_cuda else {"cpu": "NO_CUDA"}
    return {
        kind: LibrarySettings(sources=sources, when=flag, python_module=True)
        for kind, flag in flags.items()
    }


def outline(project: Project, simulator: Simulator) -> tuple[Project, list[str]]:
    """One library stands for its build without CUDA, and one for its build with it.

    Also returns the files that its wheel takes from the project.
    """
    results = simulator.usual_runs()
    simulator.require_success(results)
    runs = {world.kind: run for world, run in results.items() if isinstance(run, SetupRun)}
    libraries: dict[str, LibrarySettings] = {}
    floors: set[tuple[int, ...] | None] = set()
    otherwise = release_of(FIRST_STABLE_TORCH) if project.replaces_aten else None
    for kind, run in runs.items():
        built = {extension.name: extension for extension in run.description.built()}
        floors |= {
            targeted_torch(str([c.command.words for c in e.compiles])) or otherwise
            for e in built.values()
        }
        floors |= {otherwise for name in run.sources if name not in built}
        if run.sources and any(map(run.uses_cuda, run.sources)) == (kind == "cuda"):
            linked = (option for item in built.values() for option in item.link.command.options())
            libraries[kind] = LibrarySettings(
                sources=_SOURCES,
                link_flags=tuple(words_of(linked)),
                when="USE_CUDA" if kind == "cuda" else "NO_CUDA",
                python_module="abi3" if run.limited_api else True,
            )
    if runs and not any(paths for run in runs.values() for paths in run.sources.values()):
        libraries = libraries and _built_by_cmake(project)
    is_stable = bool(floors) and None not in floors
    settings = replace(
        project.settings,
        libraries=libraries,
        libraries_optional="cpu" in runs and not runs["cpu"].sources,
        abi="stable" if is_stable else "aten",
        min_torch="{}.{}".format(*max(filter(None, floors))) if is_stable else None,
    )
    stated = next(iter(runs.values())).metadata
    needed = [*requirements.declared(project.document), *simulator.tools.asked_for, "wheel"]
    needed += [] if "setuptools" in map(requirements.name_of, needed) else ["setuptools"]
    document = _document(project, stated, needed)
    shipped = {path for run in runs.values() for path in run.files.values()}
    matches: dict[tuple[str, ...], tuple[str, ...]] = {(): (), _SOURCES: _SOURCES}
    read = tuple(sorted({name for result in results.values() for name in result.variables}))
    outlined = replace(project, document=document, settings=settings, matches=matches)
    return replace(outlined, variables_read=read), sorted(shipped)


def _document(project: Project, stated: Mapping[str, Any], needed: list[str]) -> dict[str, Any]:
    """Its pyproject.toml, with the metadata that its build has stated, and what that needs."""
    table = {
        "name": stated.get("name", project.name),
        "version": stated["version"].partition("+")[0],
        "description": stated.get("summary", ""),
        "requires-python": stated.get("requires_python", ""),
    }
    build_system = project.document["build-system"] | {"requires": needed}
    return project.document | {"project": table, "build-system": build_system}
