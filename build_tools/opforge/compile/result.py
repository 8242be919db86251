"""What a build hands to the stages after it. They know nothing else of a build folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from opforge.compile.timeline import Timeline
from opforge.inputs import state
from opforge.project.model import Project


class BuildResult(NamedTuple):
    files: dict[str, Path]
    """The libraries and generated files, by their path in a wheel."""
    source_digests: dict[str, str]
    """The SHA-256 of each of the project's files that the build read, by its relative path."""
    timeline: Timeline


def digests_below(project: Project, rows: Iterable[state.Row]) -> dict[str, str]:
    """The SHA-256 of the project's own files among these inputs, by their relative paths."""
    inside, outside = f"{project.root}/", f"{project.build_root}/"
    return {
        path.removeprefix(inside): digest
        for path, digest in sorted(state.files_in(rows).items())
        if path.startswith(inside) and not path.startswith(outside)
        if digest.isalnum() and "/site-packages/" not in path
    }
