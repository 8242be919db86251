"""Takes apart a command of GCC, Clang, nvcc or hipcc. It also runs in the target's Python."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

CACHE_PROGRAMS = ("ccache", "sccache")
SEARCH_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")
ARCHITECTURE_OPTIONS = ("-gencode", "-arch", "-code", "--offload-arch")
DEPFILE_OPTIONS = ("-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ")

_LANGUAGES = {
    **dict.fromkeys((".cpp", ".cc", ".cxx", ".c++", ".C"), "c++"),
    ".c": "c",
    ".cu": "cu",
    ".hip": "hip",
    ".S": "assembler-with-cpp",
}
_ALIASES = {
    "--include-path": "-I",
    "--include-directory": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--library-path": "-L",
    "--output-file": "-o",
    "--dependency-output": "-MF",
    "--generate-dependencies-with-compile": "-MD",
    "--compiler-bindir": "-ccbin",
    "--compiler-options": "-Xcompiler",
    "--linker-options": "-Xlinker",
    "--nvlink-options": "-Xnvlink",
    "--generate-code": "-gencode",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--amdgpu-target": "--offload-arch",
    "--relocatable-device-code": "-rdc",
    "--options-file": "-optf",
    "--device-c": "-dc",
    "--device-link": "-dlink",
    "--std": "-std",
}
# Their value follows directly, or is the next word.
_JOINED = re.compile(
    r"(-[DUILB]|-l(?!(?:ineinfo|ink|ib|to)$)|-i(?:system|quote|dirafter|macros|nclude(?!-))"
    r"|-M[FTQ]|-x(?=[ach]|$))=?(.*)",
    re.DOTALL,
)
# Their value follows an equals sign, or is the next word.
_TAKES_A_VALUE = re.compile(
    r"-(o|T|u|z|t|e|X[\w-]+|ccbin|gencode|arch|code|rdc|optf|std|target|mllvm|isysroot|include-pch"
    r"|maxrregcount|diag-suppress|Werror(?==)|cudart|default-stream)"
    r"|--(\w+-options|sysroot|param|threads|offload-arch|diag-suppress|cudart|default-stream)"
)
_PASSES_ON = re.compile(r"-W[alp],(.*)", re.DOTALL)
_COMPILER = re.compile(r"(.*-)?(g?cc|[gc]\+\+|clang(\+\+)?|nvcc|hipcc|ic[cx]|icp[cx])(-[\d.]+)?")
_DRAFTS = {"98": 3, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}


class CompilerArgument(NamedTuple):
    name: str
    """The option in its short spelling, or "" for an input file."""
    value: str
    words: tuple[str, ...]
    """As it was written."""


def arguments(words: Iterable[str]) -> list[CompilerArgument]:
    found, remaining = [], iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        name = _ALIASES.get(name, name)
        if joined := _JOINED.fullmatch(name + equals + value):
            name, value = joined.groups()
        elif not _TAKES_A_VALUE.fullmatch(name):
            is_option = word.startswith(("-", "@")) and word != "-"
            found.append(
                CompilerArgument(name, value, (word,))
                if is_option
                else CompilerArgument("", word, (word,))
            )
            continue
        following = () if value or equals else (next(remaining, ""),)
        found.append(CompilerArgument(name, value or "".join(following), (word, *following)))
    return found


def is_native(item: CompilerArgument) -> bool:
    """Whether it asks for code for this machine's processor."""
    return item.name in ("-march", "-mcpu", "-arch", "--offload-arch") and item.value.startswith(
        "native"
    )


def is_sccache(program: str) -> bool:
    return os.path.basename(program) == "sccache"


def words_of(items: Iterable[CompilerArgument]) -> list[str]:
    return [word for item in items for word in item.words]


def standard_in(words: Iterable[str]) -> int | None:
    """The C++ standard that these options ask for, such as 17. The last one wins."""
    asked = (item.value for item in arguments(words) if item.name == "-std")
    years = [year for value in asked if (year := value.partition("++")[2])]
    if years and (years[-1] in _DRAFTS or years[-1].isdecimal()):
        return _DRAFTS.get(years[-1]) or int(years[-1])
    return None


class Command:
    def __init__(self, words: Sequence[str]) -> None:
        """A compiler cache in front is dropped, since USE_CCACHE decides that."""
        start = int(len(words) > 1 and os.path.basename(words[0]) in CACHE_PROGRAMS)
        end = start + 1
        while end < len(words) and not re.search(r"^[-@]|\.(?!py$|sh$)[a-zA-Z+]+$", words[end]):
            end += 1
        self.program = list(words[start:end])
        """With its wrappers."""
        self.arguments = arguments(words[end:])
        self.inputs = self.values("")
        self.output = "".join(self.values("-o")[-1:])

    @property
    def words(self) -> list[str]:
        return [*self.program, *words_of(self.arguments)]

    @property
    def source(self) -> str:
        """Empty unless it compiles one file to one object."""
        is_compile = self.has("-c", "-dc") and not self.has("-E", "-S", "-M", "-MM")
        sources = [path for path in self.inputs if os.path.splitext(path)[1] in _LANGUAGES]
        sources = sources or self.inputs[-1:] * self.has("-x")
        return sources[0] if is_compile and self.output and len(sources) == 1 else ""

    @property
    def is_link(self) -> bool:
        """Whether it links, and compiles nothing."""
        has_source = any(path.endswith((*_LANGUAGES, ".s")) for path in self.inputs)
        is_linker = self.has("-shared") or (
            self.names_a_compiler and not self.has("-c", "-E", "-S")
        )
        return bool(self.output) and (self.has("-dlink") or is_linker) and not has_source

    @property
    def language(self) -> str:
        """As `-x` spells it. A C++ compiler takes even a .c file for C++."""
        name = os.path.basename(self.program[-1])
        by_suffix = _LANGUAGES.get(os.path.splitext(self.source)[1], "c++")
        if "hipcc" in name and by_suffix != "c":
            by_suffix = "hip"
        return [
            *(["c++"] if by_suffix == "c" and "++" in name else [by_suffix]),
            *self.values("-x"),
        ][-1]

    @property
    def is_nvcc(self) -> bool:
        is_named = any("nvcc" in os.path.basename(word) for word in self.program)
        return is_named or self.language == "cu"

    @property
    def names_a_compiler(self) -> bool:
        return any(_COMPILER.fullmatch(os.path.basename(word)) for word in self.program)

    def has(self, *names: str) -> bool:
        return any(item.name in names for item in self.arguments)

    def values(self, *names: str) -> list[str]:
        return [item.value for item in self.arguments if item.name in names]

    def without(self, *names: str) -> list[str]:
        """Its words, less these options."""
        return [*self.program, *words_of(i for i in self.arguments if i.name not in names)]

    def options(self) -> list[CompilerArgument]:
        """All but the words that name its files."""
        files = ("", "-c", "-o", *DEPFILE_OPTIONS)
        return [item for item in self.arguments if item.name not in files]

    def without_response_files(self, folder: str) -> Command:
        """The same command, with their words in their place."""
        words = [*self.program]
        for item in self.arguments:
            words += _read_from(item, folder) or item.words
        return Command(words)

    def expanded(self, folder: str) -> list[CompilerArgument]:
        """Its arguments, each followed by those that it passes on or reads from a file."""
        return [*_expanded(self.arguments, folder, ())]


def _expanded(
    items: list[CompilerArgument], folder: str, entered: tuple[tuple[str, ...], ...]
) -> Iterator[CompilerArgument]:
    for item in items:
        yield item
        if passed := _PASSES_ON.fullmatch(item.words[0]):
            yield from _expanded(arguments(passed[1].split(",")), folder, entered)
        elif item.name == "-Xcompiler":
            inner = (word for part in _split(item.value) for word in part.split(","))
            yield from _expanded(arguments(inner), folder, entered)
        elif item.name.startswith(("@", "-optf")) and item.words not in entered:
            inside = arguments(_read_from(item, folder))
            yield from _expanded(inside, folder, (*entered, item.words))


def _read_from(item: CompilerArgument, folder: str) -> list[str]:
    """Empty unless it names a response file."""
    if not item.name.startswith(("@", "-optf")):
        return []
    file = os.path.join(folder, item.value if item.name == "-optf" else item.words[0][1:])
    if not os.path.isfile(file):
        return []
    with open(file, "rb") as opened:
        return _split(os.fsdecode(opened.read()))


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # the compiler will say what is wrong with it
        return text.split()
