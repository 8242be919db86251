"""Reads the arguments of CMake's commands that run programs."""

import os
import re
from itertools import groupby

_KEYWORD = re.compile(r"[A-Z]{3,}(_[A-Z]+)*")
# These read only what they name. The others of `cmake -E` start a program, or enter folders.
_PLAIN = re.compile(
    r"(.*/)?cmake -E (copy|copy_if_different|cat|echo\w*|touch\w*|create_\w+|make_directory|rename"
    r"|rm|remove\w*)"
)


def sections(words: list[str]) -> list[tuple[str, list[str]]]:
    """Each keyword with the words that follow it. Those before the first come under ""."""
    found: list[tuple[str, list[str]]] = []
    for is_keyword, group in groupby(words, lambda word: bool(_KEYWORD.fullmatch(word))):
        if is_keyword:
            found += [(keyword, []) for keyword in group]
        elif found:
            found[-1][1].extend(group)
        else:
            found.append(("", [*group]))
    return found


def words_after(words: list[str], *keywords: str) -> list[str]:
    return [word for keyword, rest in sections(words) if keyword in keywords for word in rest]


def runs_a_program(words: list[str]) -> bool:
    commands = (rest for keyword, rest in sections(words) if keyword == "COMMAND")
    return not all(_PLAIN.fullmatch(" ".join(command[:3])) for command in commands)


def outputs_to_make_again(words: list[str], folder: str) -> list[str]:
    """Those of an add_custom_command() that may read more than the files that it depends on."""

    def paths(*keywords: str) -> set[str]:
        return {os.path.normpath(os.path.join(folder, w)) for w in words_after(words, *keywords)}

    named = (path for path in paths("COMMAND") if os.path.isfile(path) and path[-6:] != "/cmake")
    is_plain = not runs_a_program(words) and {*named} <= paths("DEPENDS", "OUTPUT")
    return [] if is_plain else [*map(os.path.normpath, words_after(words, "OUTPUT"))]


def is_among(path: str, outputs: list[str]) -> bool:
    """A relative one lies in some folder of the build."""
    return any(path == name or path.endswith(f"/{name.lstrip('./')}") for name in outputs)
