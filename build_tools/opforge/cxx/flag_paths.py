"""Finds the paths inside the options of compilers and linkers."""

import re
from collections.abc import Callable, Iterable

# The path follows these directly, after `=`, or as the next word.
_PATH_OPTION = re.compile(
    r"(-[IL]|@|-B(?!static|dynamic|symbolic|group|shareable)|-T(?!text|data|bss|rodata)"
    r"|-i(?:system|quote|dirafter|nclude(?:-pch)?|macros|sysroot)"
    r"|--?(?:sysroot|specs|optf|options-file|include-path|include-directory|system-include|pre-include|include"
    r"|library-path|script|version-script|dynamic-list|retain-symbols-file|rpath-link"
    r"|export-dynamic-symbol-list|symbol-ordering-file)(?==|$)"
    r"|-f(?:plugin|auto-profile|profile-(?:\w+-)?use|profile-list|sanitize-\w+list)(?==))(=?)(.*)"
)
_PASSES_A_LIST = re.compile(r"-W[alp],|(?:-Xcompiler|-Xlinker|--(?:compiler|linker)-options)=")
_PASSES_THE_NEXT_LIST = ("-Xcompiler", "--compiler-options", "--linker-options")
_PASSES_THE_NEXT_WORD = ("-Xlinker", "-Xpreprocessor", "-Xassembler", "-Xclang")
_TAKES_A_NAME = re.compile(r"-[DUhloRuz]|--?(?:soname|rpath|exclude-libs|Map)")
_INPUT_FILE = re.compile(r"\{.*\}/.*|[^-].*\.[ao]")


def rewrite(words: Iterable[str], change: Callable[[str], str]) -> list[str]:
    """The same options, with `change` applied to each path in them."""
    previous = ""

    def rewritten(piece: str) -> str:
        nonlocal previous
        before, previous = previous, piece
        if (option := _PATH_OPTION.fullmatch(before)) and before == option[1]:
            return change(piece)
        if _TAKES_A_NAME.fullmatch(before):
            return piece
        if (option := _PATH_OPTION.fullmatch(piece)) and option[3]:
            return option[1] + option[2] + change(option[3])
        return change(piece) if _INPUT_FILE.fullmatch(piece) else piece

    result: list[str] = []
    for word in words:
        passes = _PASSES_A_LIST.match(word)
        if passes or (result and result[-1] in _PASSES_THE_NEXT_LIST):
            prefix = passes[0] if passes else ""
            result.append(prefix + ",".join(map(rewritten, word.removeprefix(prefix).split(","))))
        elif word in (*_PASSES_THE_NEXT_LIST, *_PASSES_THE_NEXT_WORD):
            result.append(word)
        else:
            result.append(rewritten(word))
    return result


def find(words: Iterable[str]) -> list[str]:
    found: list[str] = []

    def note(path: str) -> str:
        found.append(path)
        return path

    rewrite(words, note)
    return found


def with_plain_libraries(words: Iterable[str]) -> list[str]:
    """The same link options, with each library as a word `-lNAME` of its own."""
    result: list[str] = []
    for word in words:
        if result[-1:] == ["-l"]:
            result[-1] += word
        elif word.startswith("-Wl,") and ",-l" in word:
            pieces = word.split(",")[1:]
            result += [piece if piece.startswith("-l") else f"-Wl,{piece}" for piece in pieces]
        else:
            result.append(word)
    return result
