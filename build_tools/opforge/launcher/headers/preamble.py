"""Finds the large torch header that a file is sure to include before any code of its own.

Reading that header first changes only the order of the libraries' headers, unless the file's
macros reach into them or its conditions ask about theirs. The scan collects both for that check.
It evaluates no condition: what is conditional may define and declare, but is not sure to include.
"""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from opforge.cxx import includes
from opforge.launcher.headers.command import CompileCommand, split_macro

_LARGEST_FIRST = ("torch/extension.h", "torch/all.h", "torch/script.h", "ATen/ATen.h")
MODULE_MACRO = "TORCH_API_INCLUDE_EXTENSION_H"
# The headers that may be read in any order: torch's, Python's, CUDA's and the standard ones.
_LIBRARY_HEADER = re.compile(
    r"(torch|ATen|c10|pybind11)/.+|[a-z_]+"
    r"|(Python|assert|cuda|cuda_runtime|float|limits|math|omp|std[a-z]+|string|time)\.h"
)
_DIRECTIVE = re.compile(r"#\s*(\w*)\s*(.*)")
_NAME = re.compile(r"\b[A-Za-z_]\w*")


@dataclass(frozen=True)
class Preamble:
    header: str
    defined: frozenset[str]
    """The macros that the file may define or undefine before it."""
    tested: frozenset[str]
    """The names that its conditions depend on before it."""


class _OwnCode(Exception):
    """The preamble ends here."""


def scan(command: CompileCommand) -> Preamble | None:
    found: dict[str, Preamble] = {}
    try:
        for preamble in _Scanner(command).read(command.source, is_sure=True):
            found.setdefault(preamble.header, preamble)
    except _OwnCode:
        pass
    return next((found[header] for header in _LARGEST_FIRST if header in found), None)


class _Scanner:
    def __init__(self, command: CompileCommand) -> None:
        self._include_dirs = command.include_dirs
        self._bodies = defaultdict(str, map(split_macro, command.macros))
        settings = [word for word in command.macros if split_macro(word)[0] == MODULE_MACRO]
        self._is_module = bool(settings) and settings[-1].startswith("-D")
        self._defined: set[str] = set()
        self._tested: set[str] = set()
        self._visited: set[tuple[str, bool]] = set()

    def read(self, path: str, *, is_sure: bool) -> Iterator[Preamble]:
        if (visit := (os.path.realpath(path), is_sure)) in self._visited:
            return
        self._visited.add(visit)
        directives = _directives(path)
        sure = [is_sure]  # for each open #if
        for index, (kind, rest) in enumerate(directives):
            if kind in ("if", "ifdef", "ifndef"):
                is_guard = kind == "ifndef" and index <= 1 and rest not in self._bodies
                is_guard &= directives[index + 1 : index + 2] == [("define", rest)]
                sure.append(sure[-1] and is_guard)
                self._test(rest)
            elif kind in ("elif", "else") and len(sure) > 1:
                sure[-1] = False
                self._test(rest)
            elif kind == "endif" and len(sure) > 1:
                sure.pop()
            elif kind in ("define", "undef") and (name := _NAME.match(rest)):
                self._defined.add(name[0])
                self._bodies[name[0]] += f" {rest[name.end() :]}"
            elif kind == "include":
                yield from self._include(rest, path, is_sure=sure[-1])
            elif kind != "error" and (kind, rest) != ("pragma", "once"):
                raise _OwnCode

    def _include(self, written: str, includer: str, *, is_sure: bool) -> Iterator[Preamble]:
        named = includes.included_by(f"#include {written}")
        if not (named and (name := named[0].name)):
            raise _OwnCode
        if own := named[0].find(includer, self._include_dirs):
            yield from self.read(own, is_sure=is_sure)
        elif not _LIBRARY_HEADER.fullmatch(name):
            raise _OwnCode
        elif is_sure:
            if name == "torch/torch.h":  # it only forwards
                is_module = self._is_module and MODULE_MACRO not in self._defined
                name = "torch/extension.h" if is_module else "torch/all.h"
            yield Preamble(name, frozenset(self._defined), frozenset(self._tested))

    def _test(self, condition: str) -> None:
        pending, seen = _NAME.findall(condition), {"defined"}
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                pending += _NAME.findall(self._bodies.get(name, ""))
        self._tested |= seen - {"defined"}


@functools.cache
def _directives(path: str) -> list[tuple[str, str]]:
    """A file's directives up to its first line of code, which has the kind "code"."""
    lines = includes.without_comments(includes.read(path)).split("\n")
    found: list[tuple[str, str]] = []
    for line in filter(None, map(str.strip, lines)):
        if not (directive := _DIRECTIVE.fullmatch(line)):
            return [*found, ("code", line)]
        found.append((directive[1], directive[2]))
    return found
