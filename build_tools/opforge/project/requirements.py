"""What must be installed to build a project."""

import re
import sys
from collections.abc import Mapping
from typing import Any

from opforge.base import defaults, documents
from opforge.base.versions import release_of
from opforge.project.model import Project, underscored

# Entries of build-system.requires that are there for the backend, and not for the target.
_FOR_THE_BACKEND = {"opforge", "setuptools", "setuptools_scm", "wheel"}
_BUILD_PROGRAMS = {"cmake", "ninja", "patchelf", "grpcio_tools"}


def for_sdist(project: Project) -> list[str]:
    """What an isolated build needs that a project with its own copy of opforge may not list."""
    uses_scm = "setuptools_scm" in project.document["tool"]
    return _at_least_pinned(["pyproject-metadata", *(["setuptools-scm"] if uses_scm else [])])


def for_wheel(project: Project) -> list[str]:
    """What an isolated build of a wheel needs, apart from opforge and torch."""
    names = ["cmake", "ninja", "pyelftools", *(["grpcio-tools"] if project.settings.protos else [])]
    libraries = project.settings.libraries.values()
    is_linked = any(part.libraries for library in libraries for part in library.all_inputs)
    names += ["patchelf"] if is_linked or project.settings.cmake else []
    return [*for_sdist(project), *_at_least_pinned(names)]


def is_local(requirement: str) -> bool:
    """Whether it names a file or folder of this machine."""
    return bool(re.search(r"@\s*(\w+\+)?file:", requirement))


def portable(document: Mapping[str, Any]) -> list[str]:
    """build-system.requires as an sdist has it, where a copy takes the place of a local opforge."""
    written = declared(document)
    others = [text for text in written if not (name_of(text) == "opforge" and is_local(text))]
    if others == written:
        return written
    only_for_wheels = ("cmake", "ninja", "grpcio-tools")
    needed = [name for name in defaults.table("build") if name not in only_for_wheels]
    return [*_at_least_pinned(needed), "tomli; python_version < '3.11'", *others]


def declared(document: Mapping[str, Any]) -> list[str]:
    """build-system.requires. What is not even text is left to the checks of the settings."""
    listed = documents.value_at(document, "build-system.requires")
    return [text for text in listed if isinstance(text, str)] if isinstance(listed, list) else []


def for_target(project: Project) -> list[str]:
    """Those of build-system.requires that settings and generators may look for in the target."""
    has_copy = "backend-path" in project.document.get("build-system", {})
    for_the_copy = map(underscored, defaults.table("build")) if has_copy else ()
    others = {"torch", *_FOR_THE_BACKEND, *_BUILD_PROGRAMS, *for_the_copy}
    return [text for text in declared(project.document) if name_of(text) not in others]


def name_of(requirement: str) -> str:
    """The distribution's name as wheels spell it. Importing `packaging` would slow a no-op."""
    return underscored(re.split(r"[^\w.-]", requirement.strip())[0])


def torch(project: Project) -> str:
    """What to install when there is no torch to build against."""
    if project.settings.build_torch:
        return project.settings.build_torch
    pinned, floor = defaults.table("torch"), project.min_torch or "2"
    fits = release_of(floor) <= release_of(pinned["default"])
    has_wheel = sys.version_info[:2] <= release_of(pinned["default-last-python"])
    return f"torch=={pinned['default']}" if fits and has_wheel else f"torch>={floor}"


def _at_least_pinned(names: list[str]) -> list[str]:
    return [f"{name}>={defaults.table('build')[name]}" for name in names]
