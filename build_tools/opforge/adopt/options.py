"""Sorts a setup.py's compiler options into those to keep, to drop, and that name folders."""

import re
from collections.abc import Iterator
from itertools import chain

PROVIDED = re.compile(
    r"-O3|-fPIC|-DNDEBUG|--expt-relaxed-constexpr|-D_GLIBCXX_USE_CXX11_ABI=\d"
    r"|-DPy_LIMITED_API(=\w+)?"
    r"|-D__CUDA_NO_(HALF_OPERATORS|HALF_CONVERSIONS|HALF2_OPERATORS|BFLOAT16_CONVERSIONS)__"
)
FOLDER = re.compile(r"(?:-I|-isystem|-iquote|-idirafter|--include-path|--system-include)[ =]?(.+)")

_ARCHITECTURE = re.compile(
    r"(-gencode|--generate-code|-arch|--gpu-architecture|-code|--gpu-code)\b.*"
)
_HOST_COMPILER = re.compile(r"(-ccbin|--compiler-bindir)\b.*")
_NATIVE = re.compile(r"-m(arch|cpu)=native")
_NATIVE_NOTE = (
    "-march=native: its wheels crash on other processors; for your own build set CXXFLAGS"
)
_FOR_THE_HOST = re.compile(r"(?:-Xcompiler|--compiler-options)[ =](.*)")
_STANDARD = re.compile(r"--?std[ =](c|gnu)\+\+(\w\w)")
_DRAFTS = {"98": "03", "0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26"}
_TAKES_A_VALUE = re.compile(
    r"-(I|L|isystem|iquote|idirafter|include|gencode|arch|code|ccbin|rdc|-?std|X[a-z]+)"
    r"|--(generate-code|gpu-architecture|gpu-code|compiler-bindir|[a-z]+-options)"
    r"|--(relocatable-device-code|include-path|system-include|threads)|-t"
)


def paired(words: list[str]) -> Iterator[list[str]]:
    """Each option with its value. setup.py files often put several words in one string."""
    several = r"-[\w-]+ \S+|-[^\s\"']+( +-[^\s\"']+)+"
    parts = (_split(word) if re.fullmatch(several, word) else [word] for word in words)
    remaining = filter(None, chain.from_iterable(parts))
    for word in remaining:
        yield [word, next(remaining, "")] if _TAKES_A_VALUE.fullmatch(word) else [word]


def _split(word: str) -> list[str]:
    return [word] if word.startswith(("-Xcompiler=", "--compiler-options=")) else word.split()


def is_settled_apart(option: list[str]) -> bool:
    """Whether it names an architecture, a standard or a folder."""
    return any(form.fullmatch(" ".join(option)) for form in (_ARCHITECTURE, _STANDARD, FOLDER))


def kept(option: list[str], cxx_standard: int, notes: list[str]) -> list[str]:
    """What of an option belongs in pyproject.toml. `cxx_standard` is that of the target's torch."""
    text = " ".join(option)
    if _ARCHITECTURE.fullmatch(text):
        return []
    if _HOST_COMPILER.fullmatch(text):
        notes.append("-ccbin: nvcc uses the C++ compiler, or CUDAHOSTCXX")
        return []
    if _NATIVE.search(text):
        notes.append(_NATIVE_NOTE)
        host = _FOR_THE_HOST.fullmatch(text)
        flags = re.findall(r"[^\s,\"']+", host[1]) if host else []
        return [f"-Xcompiler={flag}" for flag in flags if not _NATIVE.fullmatch(flag)]
    if standard := _STANDARD.fullmatch(text):
        year = _DRAFTS.get(standard[2], standard[2])
        if year.isdecimal() and int(year) <= cxx_standard:  # torch's headers refuse an older one
            return [f"-std=gnu++{cxx_standard}"] if standard[1] == "gnu" else []
    return [] if PROVIDED.fullmatch(text) else option
