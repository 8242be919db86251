"""Takes a compile command apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

_WITH_VALUE = ("-o", "-c", "-MF", "-MT", "-D", "-U", "-I", "-isystem")
# With these, the command reads text or headers that a scan of the source would not see.
_OPAQUE = ("@", "-i", "--include", "-Wp,", "-Xpreprocessor", "-Xclang", "-x", "-nostdinc")


@dataclass
class CompileCommand:
    options: list[str] = field(default_factory=list)
    """The compiler, and all that is none of the following."""
    macros: list[str] = field(default_factory=list)
    search: list[str] = field(default_factory=list)
    source: str = ""
    output: str = ""
    depfile: str = ""

    @property
    def include_dirs(self) -> list[str]:
        return [word.removeprefix("-I") for word in self.search if word.startswith("-I")]


def parse(words: Sequence[str]) -> CompileCommand | None:
    """None unless it is a plain compile of one C++ file, as CMake writes it."""
    command = CompileCommand()
    remaining = iter(words)
    for word in remaining:
        if word in _WITH_VALUE:
            option, value = word, next(remaining, "")
        else:
            option = next((o for o in ("-D", "-U", "-I", "-isystem") if word.startswith(o)), "")
            value = word.removeprefix(option)
        match option:
            case "-D" | "-U":
                command.macros.append(option + value)
            case "-I" | "-isystem":
                command.search.append(option + value)
            case "-c":
                command.source = value
            case "-o":
                command.output = value
            case "-MF":
                command.depfile = value
            case "" if word.startswith(_OPAQUE):
                return None
            case "" if word != "-MD":
                command.options.append(word)
    return command if command.source.endswith((".cpp", ".cc", ".cxx")) else None


def split_macro(word: str) -> tuple[str, str]:
    """("NAME", "=1") for "-DNAME=1"."""
    name = re.split(r"\W", word[2:])[0]
    return name, word[2 + len(name) :]
