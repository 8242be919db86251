"""Leaves out of our own headers the operators that a file never names."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opforge.aten import NAMED_OPERATOR, ONLY_NAMED_OPERATORS, OPTIONAL_OPERATORS
from opforge.base.log import COLOUR_CODE
from opforge.launcher.headers.command import parse
from opforge.launcher.headers.usage import Usage
from opforge.launcher.settings import Outcome

_QUOTED_NAME = re.compile(r"""[‘'"](?:\w+::)*(\w+)""")  # noqa: RUF001


def compile_without(
    execute: Callable[[list[str]], Outcome],
    headers: str,
    torch: str,
    notes: dict[str, Any],
    words: list[str],
) -> Outcome:
    """A file that reaches one by a macro or through a library fails, and then gets them all."""
    command = parse(words, torch)
    if command is None or notes["needs_all_headers"] or "-DOPFORGE_ATEN_PYBIND11" in words:
        return execute(words)
    command.system_dirs = [f for f in command.system_dirs if not _is_same(f, headers)]
    names = Usage(command).names
    operators = {*Path(headers, OPTIONAL_OPERATORS).read_text().split()}
    macros = [ONLY_NAMED_OPERATORS, *(NAMED_OPERATOR + name for name in sorted(operators & names))]
    status, messages, _ = outcome = execute([*words, *(f"-D{macro}" for macro in macros)])
    missed = {*_QUOTED_NAME.findall(COLOUR_CODE.sub("", messages))} & (operators - names)
    if 0 < status < 128 and missed:
        outcome = execute(words)
        notes["needs_all_headers"] = outcome[0] == 0
    return outcome


def _is_same(folder: str, other: str) -> bool:
    return os.path.realpath(folder) == os.path.realpath(other)
