"""Points a compiler's messages about an inline source to where the user wrote it."""

import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path


def in_users_files(messages: str, texts: dict[str, list[str]], folder: Path) -> str:
    """A line that cannot be found keeps its place in the file that was compiled."""
    files = dict(_users_files())

    def moved(match: re.Match[str]) -> str:
        place = _place(texts[match[1]], int(match[2] or match[3]), files)
        return "{}:{}".format(*place) if place else match[0]

    names = "|".join(map(re.escape, texts))
    pattern = rf"{re.escape(str(folder))}/({names})(?::(\d+)|\((\d+)\))"
    return re.sub(pattern, moved, messages) if texts else messages


def _users_files() -> Iterator[tuple[str, str]]:
    """The callers, the nearest first, and then others, such as a notebook's cells."""
    callers = [frame.filename for frame in reversed(traceback.extract_stack())]
    for name in (*callers, *reversed([*linecache.cache])):
        if Path(name).parent != Path(__file__).parent:
            yield _title(name), "".join(linecache.getlines(name))


def _title(name: str) -> str:
    """IPython calls a cell by its number."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return " ".join((shell and shell.compile.format_code_name(name)) or [name])


def _place(parts: list[str], line: int, files: dict[str, str]) -> tuple[str, int] | None:
    for part in parts:
        if line <= len(lines := part.split("\n")):
            # Escapes and formatting make a text differ from its literal, but seldom in each line.
            for sought, offset in ((part, line), (lines[line - 1].strip(), 1)):
                for name, text in files.items():
                    if sought and text.count(sought) == 1:
                        return name, text[: text.index(sought)].count("\n") + offset
            return None
        line -= len(lines)
    return None
