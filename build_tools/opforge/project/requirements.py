"""What must be installed to build a project."""

import sys

from opforge.base import defaults
from opforge.base.versions import release_of
from opforge.project.model import Project


def for_sdist() -> list[str]:
    """What an isolated build needs that a project with its own copy of opforge may not list."""
    return _at_least_pinned(["pyproject-metadata"])


def for_wheel(project: Project) -> list[str]:
    """What an isolated build of a wheel needs, apart from opforge and torch."""
    names = ["cmake", "ninja", "pyelftools", *(["grpcio-tools"] if project.settings.protos else [])]
    return [*for_sdist(), *_at_least_pinned(names)]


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
