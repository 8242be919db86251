"""Reads the files in which compilers and linkers list what they have read."""

import os
import re
from pathlib import Path

_WORD = re.compile(r"(?:\\.|[^\s\\])+")


def of_compiler(file: str | Path) -> list[str]:
    """The inputs of its first rule. With -MP, an empty rule for each header follows."""
    rule = _text(file).replace("\\\n", " ").partition("\n")[0]
    return [_unescaped(word) for word in _WORD.findall(rule.partition(": ")[2])]


def of_linker(file: str | Path) -> list[str]:
    """It ends with a line `path:` for each input. Only lld escapes them."""
    return [_unescaped(line[:-1]) for line in _text(file).split("\n") if line.endswith(":")]


def as_spelled(folder: str, path: str) -> str:
    """The absolute form of a path that a tool opened in this folder, whose own path has no link.

    `link/../x` is not `x`, so only a leading `..` goes. Links are followed anew at each check.
    """
    names = [name for name in path.split("/") if name not in ("", ".")]
    start = "/" if path.startswith("/") else folder
    while names[:1] == [".."]:
        start, names = os.path.dirname(start), names[1:]
    return "/".join([start.rstrip("/"), *names]) or "/"


def _text(file: str | Path) -> str:
    return os.fsdecode(Path(file).read_bytes()) if os.path.isfile(file) else ""


def _unescaped(word: str) -> str:
    return (
        re.sub(r"\\([ #:])", r"\1", word).replace("$$", "$")
        if "\\" in word or "$" in word
        else word
    )


def text_of(output: str, inputs: list[str]) -> str:
    target, *names = (re.sub("([ #])", r"\\\1", p).replace("$", "$$") for p in (output, *inputs))
    return f"{target}: {' '.join(names)}\n"
