"""Finds the files that a source names, without preprocessing it. No condition is evaluated."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

_GAP = r"(?:[ \t]|\\\r?\n|/\*(?:[^*\n]|\*(?!/))*\*/)*"
_NAME = r'(?:"([^"\n]+)"|<([^>\n]+)>|(?=\w))'
_INCLUDE = re.compile(rf"#[ \t]*(?:include(?:_next)?|import|embed)\b{_GAP}{_NAME}")
_QUESTION = re.compile(rf"(?:has_include|HAS_INCLUDE|has_embed)\w*\s*\({_GAP}{_NAME}")
_MACRO_LINE = re.compile(r"#[ \t]*(?:define|if|elif)\b((?:.*\\\r?\n)*.*)")
_PATH_LIKE = re.compile(r'["<]([\w./+-]+)[">]')
_STRING_OR_COMMENT = re.compile(
    r"""(R"(\w*)\(.*?\)\2"|'\\?"'|"(?:\\.|[^"\\\n])*"?)|//[^\n]*|/\*.*?(?:\*/|\Z)""",
    re.DOTALL,
)
_LARGEST_READ = 32 << 20


class Include(NamedTuple):
    name: str
    """Empty if a macro supplies it."""
    is_quoted: bool

    def candidates(self, includer: str, folders: Iterable[str]) -> list[str]:
        """Where a compiler looks for it, in order."""
        beside = [os.path.dirname(includer)] if self.is_quoted else []
        return [os.path.join(folder, self.name) for folder in (*beside, *folders)]

    def find(self, includer: str, folders: Iterable[str]) -> str | None:
        return next(filter(os.path.isfile, self.candidates(includer, folders)), None)


def read(path: str) -> str:
    """Each byte is one character. Empty for a file that is gone, or is too large for a source."""
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_READ:
            with open(path, "rb") as file:
                return file.read().removeprefix(b"\xef\xbb\xbf").decode("latin-1")
    return ""


def included_by(text: str) -> list[Include]:
    """From its #include, #import and #embed lines."""
    matches = _INCLUDE.finditer(text)
    return [_include(match) for match in matches if _starts_a_line(text, match.start())]


def asked_by(text: str) -> list[Include]:
    """From its uses of `__has_include`, and of the macros that are named after that."""
    is_asking = "has_include" in text or "HAS_INCLUDE" in text or "has_embed" in text
    return [*map(_include, _QUESTION.finditer(text))] if is_asking else []


def names_in_macros(text: str) -> list[str]:
    """Whatever looks like a file's name in a macro or a condition, which may pass it on."""
    return [name for line in _MACRO_LINE.findall(text) for name in _PATH_LIKE.findall(line)]


def without_includes(text: str) -> str:
    return _INCLUDE.sub("", text)


def without_comments(text: str) -> str:
    """And with continued lines joined."""
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text.replace("\\\n", ""))


def _starts_a_line(text: str, place: int) -> bool:
    while place and text[place - 1] in " \t\f\v":
        place -= 1
    return not place or text.endswith(("\n", "\r", "*/"), 0, place)


def _include(match: re.Match[str]) -> Include:
    name = os.fsdecode((match[1] or match[2] or "").encode("latin-1", "replace"))
    return Include(name, is_quoted=match[2] is None)
