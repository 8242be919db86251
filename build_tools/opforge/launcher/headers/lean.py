"""Chooses how much of torch a file can do without, and writes the headers that leave it out.

A lean header is torch's own, less some lines that include. It lies in a folder that is searched
before torch's, so a part that the file includes by itself is still there.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeGuard

from opforge.base import files
from opforge.launcher.headers import preprocessed
from opforge.launcher.headers.command import CompileCommand
from opforge.launcher.headers.preamble import MODULE_MACRO
from opforge.launcher.headers.reductions import ALL, EXTENSION, UMBRELLAS, Reduction
from opforge.launcher.headers.survey import HeaderSurvey
from opforge.launcher.headers.usage import Usage

Surveyor = Callable[[str], HeaderSurvey]

_TITLES = ("lean", "partly lean")
_FORWARDER = "torch/torch.h"
_INCLUDE_LINE = re.compile(r"(?m)^#include <(.+)>.*")
_NAMES_AN_UMBRELLA = re.compile(r'include\s*[<"][^\s<">]*torch/(extension|all|script|torch)\.h')


class LeanHeaders(NamedTuple):
    """Those that stand for one umbrella and what it includes."""

    texts: dict[str, str]
    survey: HeaderSurvey
    title: str
    parent: str
    """The folder that holds the lean headers of the build."""

    @property
    def folder(self) -> str:
        return f"{self.parent}/{files.fingerprint(self.texts)}"

    def write(self) -> list[Path]:
        paths = {Path(self.folder, name): text for name, text in self.texts.items()}
        for path, text in paths.items():
            files.write_if_changed(path, text.encode("latin-1"))
        return [*paths]


def choose(
    command: CompileCommand, usage: Usage, surveyor: Surveyor, parent: str
) -> dict[str, LeanHeaders]:
    """For each umbrella that the file may include; nothing in any doubt."""
    surveys = {name: surveyor(name) for name in _umbrellas(usage, command)}
    # With such a macro, the headers may take other branches than they did in the survey.
    if not surveys or any(usage.defined & survey.tested for survey in surveys.values()):
        return {}
    known = {path for survey in surveys.values() for path in survey.signatures}
    known.add(f"{command.torch_headers}torch/csrc/api/include/{_FORWARDER}")
    libraries = "\n".join(usage.library_texts(skipped=known))
    late = "\n".join(map(preprocessed.read, usage.late_libraries - known))
    if usage.computes_includes or _NAMES_AN_UMBRELLA.search(libraries + late):
        return {}
    macros = usage.names | preprocessed.tested_in(libraries + late)
    names = usage.names | preprocessed.words_in(libraries) if command.is_for_gpu else set()

    def is_safe(reduction: Reduction | None) -> TypeGuard[Reduction]:
        return (
            reduction is not None
            and macros.isdisjoint(reduction.hidden_macros)
            and not any(
                usage.words.issuperset(way.split()) for way in reduction.identifiers_reaching
            )
        )

    for title, *level in zip(_TITLES, *(s.reductions for s in surveys.values()), strict=True):
        if len(safe := [*filter(is_safe, level)]) == len(surveys):
            return {
                name: LeanHeaders(
                    _parts(survey, reduction) | _operators(survey, names), survey, title, parent
                )
                for (name, survey), reduction in zip(surveys.items(), safe, strict=True)
            }
    return {}


def _parts(survey: HeaderSurvey, reduction: Reduction) -> dict[str, str]:
    dropped, paths = {*reduction.dropped}, survey.paths
    return {
        name: _rewritten(paths[name], dropped, added) for name, added in reduction.added.items()
    }


def _umbrellas(usage: Usage, command: CompileCommand) -> list[str]:
    """Those that it may include; none if it spells one in an unusual way."""
    named = {name for name in usage.included if _NAMES_AN_UMBRELLA.match(f"include<{name}")}
    if not named <= {*UMBRELLAS, _FORWARDER}:
        return []
    if _FORWARDER in named:
        settings = [word for word in command.macros if MODULE_MACRO in word]
        named.add(EXTENSION if settings and settings[-1].startswith("-D") else ALL)
    return [] if MODULE_MACRO in usage.defined else [name for name in UMBRELLAS if name in named]


def _operators(survey: HeaderSurvey, names: set[str]) -> dict[str, str]:
    """Only for nvcc: these differ from file to file, so they could not be precompiled."""
    by_name, used, added = survey.operators
    listed = {header for headers in by_name.values() for header in headers}
    needed = {header for name in (*names, *used) for header in by_name.get(name, ())}
    return {name: _rewritten(survey.paths[name], listed - needed, added[name]) for name in added}


def _rewritten(path: str, dropped: set[str], added: list[str]) -> str:
    """The added includes take the place of the last dropped one. Line numbers stay as they are."""
    text = preprocessed.read(path)
    lines = [match for match in _INCLUDE_LINE.finditer(text) if match[1] in dropped]
    split = lines[-1].end() if lines else 0
    head = _INCLUDE_LINE.sub(lambda match: "" if match[1] in dropped else match[0], text[:split])
    includes = "".join(f"#include <{name}>\n" for name in added) if lines else ""
    line = head.count("\n") + 1
    return f'#line 1 "{path}"\n{head}\n{includes}#line {line} "{path}"\n{text[split:]}'
