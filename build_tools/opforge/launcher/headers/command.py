"""The parts of a compile command that decide what torch's headers come to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from opforge.cxx.command import Command, words_of

# With these, the command reads text or headers that a scan of the source would not see.
_OPAQUE = ("@", "-i", "--include", "-Wp,", "-Xpreprocessor", "-Xclang", "-nostdinc", "-optf")
_PASSED_ON = re.compile(r"(^|[=,\"' ])(-include|-imacros|-I|-D|-U)")
# These say where a checkout lies, or how messages look.
_CHANGE_NO_HEADER = ("-ffile-prefix-map=", "-fdiagnostics-color", "-fcolor-diagnostics")


@dataclass
class CompileCommand:
    options: list[str]
    """The compiler, and all that is none of the following."""
    macros: list[str]
    include_dirs: list[str]
    system_dirs: list[str]
    source: str
    is_for_gpu: bool
    torch_headers: str
    """Their folder as the command spells it, with a slash at its end."""

    @property
    def portable_options(self) -> list[str]:
        return [word for word in self.options if not any(o in word for o in _CHANGE_NO_HEADER)]

    @property
    def search_words(self) -> list[str]:
        """nvcc takes `-isystem` only as a word of its own."""
        folders = (word for folder in self.system_dirs for word in ("-isystem", folder))
        return [*(f"-I{folder}" for folder in self.include_dirs), *folders]


def parse(words: Sequence[str], torch: str) -> CompileCommand | None:
    """None unless it is a plain compile of one C++ or CUDA file, with torch as a system header."""
    command, apart = Command(words), ("-D", "-U", "-I", "-isystem", "-x")
    others = words_of(item for item in command.options() if item.name not in apart)
    is_opaque = any(word.startswith(_OPAQUE) or _PASSED_ON.search(word) for word in others)
    if is_opaque or len(command.inputs) != 1 or command.language not in ("c++", "cu"):
        return None
    return CompileCommand(
        options=[*command.program, *others],
        macros=[item.name + item.value for item in command.arguments if item.name in ("-D", "-U")],
        include_dirs=command.values("-I"),
        system_dirs=command.values("-isystem"),
        source=command.source,
        is_for_gpu=command.language == "cu",
        torch_headers=f"{torch}/include/",
    )


def split_macro(word: str) -> tuple[str, str]:
    """("NAME", "=1") for "-DNAME=1"."""
    name = re.split(r"\W", word[2:])[0]
    return name, word[2 + len(name) :]
