"""Notices headers that appear or vanish.

No depfile lists them, yet a new header can hide another of its name further down the include
path, or change what `__has_include` answers.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from opforge.compile.steps import Step
from opforge.project.globs import SOURCE_SUFFIXES, walk
from opforge.project.model import Project

SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tpp", ".def")


def listing(project: Project, ignored: Iterable[Path]) -> list[str]:
    """The headers in every top-level folder that holds sources or is searched for includes."""
    root, settings = project.root, project.settings
    named = [os.path.dirname(path) for paths in project.matches.values() for path in paths]
    named += project.include_dirs
    named += settings.headers
    suffixes: tuple[str, ...] = SUFFIXES
    if settings.cmake:  # it may glob for sources
        named.append(os.path.dirname(settings.cmake))
        suffixes += SOURCE_SUFFIXES
    tops = {_top_folder(folder) for folder in set(named)}
    skip = [project.build_root.parent]
    found = {os.path.normpath(f"{top}/{name}") for top in tops for name in walk(root / top, skip)}
    generated = {os.path.relpath(path, root) for path in ignored}
    return sorted(path for path in found - generated if path.endswith(suffixes))


def _top_folder(folder: str) -> str:
    folder = os.path.normpath(folder)
    return folder if folder.startswith(("..", "/")) else folder.partition("/")[0]


def affected(steps: list[Step], come_or_gone: set[str]) -> set[str]:
    """The files whose readers must compile again now that these headers have come or gone."""
    names = {os.path.basename(path) for path in come_or_gone}
    if not names:
        return set()
    read = {path for step in steps if step.kind == "compile" for path in step.inputs}
    return {path for path in read if os.path.basename(path) in names or _asks_for(names, path)}


def _asks_for(names: set[str], path: str) -> bool:
    text = Path(path).read_bytes() if os.path.isfile(path) else b""
    return b"__has_include" in text and any(os.fsencode(name) in text for name in names)
