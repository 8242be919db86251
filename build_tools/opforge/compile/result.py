"""What a build hands to the stages after it. They know nothing else of a build folder."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from opforge.base.log import counted
from opforge.compile.steps import StepKind
from opforge.inputs import state
from opforge.project.model import Project

_VERBS: dict[StepKind, str] = {"generate": "generated", "compile": "compiled", "link": "linked"}


class BuildResult(NamedTuple):
    files: dict[str, Path]
    """The libraries and generated files, by their path in a wheel."""
    source_digests: dict[str, str]
    """The SHA-256 of each of the project's files that the build read, by its relative path."""
    steps: Counter[StepKind]
    """How many of each kind ran."""
    cache: Counter[str]
    """The compiler cache's "hit" and "miss"."""

    def summary(self, placed: int = 0) -> str:
        """For example "3 compiled, 1 linked; cache: 2 hits, 1 miss"; empty if nothing was done."""
        counts = {verb: self.steps[kind] for kind, verb in _VERBS.items()} | {"updated": placed}
        text = ", ".join(f"{count} {verb}" for verb, count in counts.items() if count)
        if self.cache.total():
            misses = f"{self.cache['miss']} miss{'' if self.cache['miss'] == 1 else 'es'}"
            text += f"; cache: {counted(self.cache['hit'], 'hit')}, {misses}"
        return text


def digests_below(project: Project, rows: Iterable[state.Row]) -> dict[str, str]:
    """The SHA-256 of the project's own files among these inputs, by their relative paths."""
    inside, outside = f"{project.root}/", f"{project.build_root}/"
    return {
        path.removeprefix(inside): digest
        for path, digest in sorted(state.files_in(rows).items())
        if path.startswith(inside) and not path.startswith(outside)
        if digest.isalnum() and "/site-packages/" not in path
    }
