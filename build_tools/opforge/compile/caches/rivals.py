"""Which of a project's headers a compiler cache must know to exist, and for which sources.

A header matters only as the rival of another file of its name, or as the answer to
`__has_include`. Any other is either read, which the cache sees, or of no effect.
"""

import functools
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from opforge.base import files
from opforge.base.context import Environ
from opforge.compile.cmake import commands
from opforge.compile.staleness import directives
from opforge.compile.staleness.unreported import UnreportedInputs
from opforge.compile.steps import Step
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.plan.model import BuildPlan
from opforge.project.globs import HEADER_SUFFIXES


class Rivalry:
    def __init__(
        self,
        plan: BuildPlan,
        unreported: UnreportedInputs,
        headers: list[str],
        other_code: list[str],
        environ: Environ,
    ) -> None:
        """`other_code` are folders that the project includes from, though none is searched."""
        self._plan, self._own, self._environ = plan, unreported.project_files, environ
        facts = unreported.facts
        self._searched = [*dict.fromkeys((*facts.include_folders, *facts.other_folders))]
        of_compilers = [folder for folder in facts.other_folders if "/include" in folder]
        self._unread = [*facts.include_folders, *of_compilers, *other_code]
        self._by_name: defaultdict[str, list[str]] = defaultdict(list)
        for path in headers:
            self._by_name[directives.name_of(path)].append(path)
        self._words_in = functools.cache(
            lambda path: directives.words_in([directives.text_of(path)])
        )
        texts = (text for text in self._own.texts if b"has_include" in text.lower())
        asked = {directives.name_of(p) for t in texts for p in directives.questions_in(t).paths}
        self.for_all = [*filter(self._concerns_all, headers)]
        """Those that the headers of a library may meet."""
        self._contested = {
            name
            for name, paths in self._by_name.items()
            if name in asked or len(paths) > 1 or self._has_rival_outside(paths[0])
        }

    def by_object(self, steps: list[Step]) -> Iterator[tuple[str, list[str]]]:
        """Each object, with the contested headers whose names its source may come to include."""
        command_of = commands.by_object(self._plan.build_dir) if self._contested else {}
        # No file of the project names these, so a library or an option may include them.
        unnamed = {name for name in self._by_name if name not in self._own.words}
        behind_unnamed = self._reached(unnamed) - unnamed if self._contested else set()
        for step in (step for step in steps if step.kind == "compile"):
            # Another source may not be generated yet, or may include files that are not read.
            is_read = step.source.startswith(self._own.folders) or "/runtime/" in step.source
            names = self._contested
            if names and is_read:
                command = os.fsencode(f"#define {command_of.get(step.main_output, '')}")
                words = directives.words_in([command]) | self._words_in(step.source)
                names = self._reached(words) | behind_unnamed
            yield step.main_output, [p for n in names & self._contested for p in self._by_name[n]]

    def _reached(self, names: set[str]) -> set[str]:
        reached, waiting = set(), [*names]
        while waiting:
            if (name := waiting.pop()) in self._by_name and name not in reached:
                reached.add(name)
                waiting += [word for path in self._by_name[name] for word in self._words_in(path)]
        return reached

    def _concerns_all(self, path: str) -> bool:
        # A project's own CMake code may yet write a file that asks for any header.
        if self._own.computes_names or self._plan.project.settings.cmake:
            return True
        names = [path.removeprefix(f"{f}/") for f in self._searched if path.startswith(f"{f}/")]
        if any(self._exists_elsewhere(path, name, self._searched) for name in names):
            return True
        return bool(names) and directives.name_of(path) in self._asked_by_libraries

    def _has_rival_outside(self, path: str) -> bool:
        """A name in quotes is sought beside the file that includes it, and then in the folders."""
        parts = Path(path).parts[1:]
        folders = [*self._searched, *map(os.path.dirname, self._searched)]
        endings = ("/".join(parts[-count:]) for count in range(1, min(len(parts), 4) + 1))
        return any(self._exists_elsewhere(path, name, folders) for name in endings)

    def _exists_elsewhere(self, path: str, name: str, folders: list[str]) -> bool:
        candidates = (f"{folder}/{name}" for folder in folders)
        others = self._by_name[directives.name_of(path)]  # which may not be generated yet
        return any(c != path and (c in others or os.path.isfile(c)) for c in candidates)

    @functools.cached_property
    def _asked_by_libraries(self) -> set[str]:
        """Reading all their headers takes a second, so the user's cache keeps the answers."""
        folder = files.user_cache(self._environ) / "headers"
        if files.is_writable(folder):
            folder.mkdir(parents=True, exist_ok=True)
        cache, names, root = ProbeCache(folder), set(), f"{self._plan.project.root}/"
        outside = (f for f in self._unread if not f"{f}/".startswith(self._own.folders))
        libraries = {f"{os.path.realpath(f)}/" for f in outside} - {root}
        for library in libraries:
            if not library.startswith(tuple(libraries - {library})):
                # An installed file is replaced and not edited, which shows in its folder.
                is_installed = "-packages/" in library or not library.startswith(root)
                probe = functools.partial(_questions, library)
                found = cache.get(("asked", library), probe) if is_installed else probe().answer
                names.update(found["names"])
        return names


def _questions(folder: str) -> Findings:
    names, listed = set(), []
    for parent, _, entries in os.walk(folder):
        listed.append(parent)
        headers = (name for name in entries if "." not in name or name.endswith(HEADER_SUFFIXES))
        for text in (directives.text_of(f"{parent}/{name}") for name in headers):
            if b"has_include" in text or b"HAS_INCLUDE" in text:
                names |= {*map(directives.name_of, directives.questions_in(text).paths)}
    return Findings({"names": sorted(names)}, listed)
