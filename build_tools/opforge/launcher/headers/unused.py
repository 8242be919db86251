"""Leaves out of our own headers the operators that a file never names."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opforge.aten import NAMED_OPERATOR, ONLY_NAMED_OPERATORS, OPTIONAL_OPERATORS
from opforge.base.log import COLOUR_CODE
from opforge.cxx import includes
from opforge.launcher.headers.command import CompileCommand, parse
from opforge.launcher.settings import Outcome

_QUOTED_NAME = re.compile(r"""[‘'"](?:\w+::)*(\w+)""")  # noqa: RUF001


def compile_without(
    execute: Callable[[list[str]], Outcome],
    headers: str,
    torch: str,
    usual_folders: Sequence[str],
    notes: dict[str, Any],
    words: list[str],
) -> Outcome:
    """A file whose macros paste a name together fails, and then gets them all."""
    command = None if notes["needs_all_headers"] else parse(words, torch)
    names = _words_of(command, (headers, torch), usual_folders) if command else None
    if names is None:
        return execute(words)
    operators = {*Path(headers, OPTIONAL_OPERATORS).read_text().split()}
    macros = [ONLY_NAMED_OPERATORS, *(NAMED_OPERATOR + name for name in sorted(operators & names))]
    status, messages, _ = outcome = execute([*words, *(f"-D{macro}" for macro in macros)])
    missed = {*_QUOTED_NAME.findall(COLOUR_CODE.sub("", messages))} & (operators - names)
    if 0 < status < 128 and missed:
        outcome = execute(words)
        notes["needs_all_headers"] = outcome[0] == 0
    return outcome


def _words_of(
    command: CompileCommand, of_torch: Sequence[str], usual_folders: Sequence[str]
) -> set[str] | None:
    """With those of libraries, whose templates may test for a method. None if it cannot tell."""
    skipped = tuple(f"{os.path.realpath(folder)}/" for folder in of_torch)
    folders = [*command.include_dirs, *command.system_dirs, *usual_folders]
    folders = [folder for folder in folders if "/c++/" not in folder]
    words, waiting, seen = {*re.findall(r"\w+", " ".join(command.macros))}, [command.source], set()
    while waiting:
        real = os.path.realpath(path := waiting.pop())
        if real not in seen and not real.startswith(skipped):
            seen.add(real)
            text = includes.without_comments(includes.read(path))
            words.update(re.findall(r"\w+", text))
            for item in includes.included_by(text):
                if not item.name:
                    return None
                waiting += filter(None, [item.find(path, folders)])
    return words
