"""Tells what a command does to which of CMake's build folders."""

from __future__ import annotations

import os
import re

_TAKES_A_VALUE = re.compile(r"-[BCDGSTUA]|--(toolchain|install-prefix)")
_NO_CONFIGURE = re.compile(
    r"-[EPN]|--(build|install|open|version|help.*|find-package|workflow|system-information"
    r"|trace.*|(list-)?presets?(=.*)?)"
)


def configured(words: list[str], folder: str) -> dict[str, str] | None:
    """The "source" and the "build" folder, if it has CMake generate a build."""
    if os.path.basename(words[0]) != "cmake" or any(map(_NO_CONFIGURE.fullmatch, words[1:])):
        return None
    places, remaining = {"-B": "."}, iter(words[1:])
    for word in remaining:
        if _TAKES_A_VALUE.fullmatch(word):
            places[word] = next(remaining, "")
        elif word.startswith("-"):
            places[word[:2]] = word[2:].lstrip("=")
        elif word:
            places["-S"] = word
    source, build = (
        os.path.realpath(os.path.join(folder, places.get(o, ""))) for o in ("-S", "-B")
    )
    return (
        {"source": source, "build": build} if os.path.isfile(f"{source}/CMakeLists.txt") else None
    )


def built(words: list[str], folder: str) -> str | None:
    """The folder, if it builds or installs there with no other file of rules."""
    name, rest = os.path.basename(words[0]), words[1:]
    if name == "cmake" and rest[1:] and rest[0] in ("--build", "--install"):
        return os.path.realpath(os.path.join(folder, rest[1]))
    if name not in ("make", "gmake", "ninja") or any(word.startswith("-f") for word in rest):
        return None
    named = [after for before, after in zip(rest, rest[1:]) if before == "-C"]  # noqa: B905, RUF007
    named += [word[2:] for word in rest if word.startswith("-C")]
    return os.path.realpath(os.path.join(folder, *named))
