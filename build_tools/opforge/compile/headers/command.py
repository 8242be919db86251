"""Takes a compile command apart."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

_WITH_VALUE = ("-o", "-c", "-MF", "-MT", "-D", "-U", "-I", "-isystem", "-x")
# With these, the command reads text or headers that a scan of the source would not see.
_OPAQUE = ("@", "-i", "--include", "-Wp,", "-Xpreprocessor", "-Xclang", "-x", "-nostdinc")
_PASSED_ON = re.compile(r"(^|[=,\"' ])(-include|-imacros|-I|-D|-U)")
# These say where a checkout lies, or how messages look.
_CHANGE_NO_HEADER = ("-ffile-prefix-map=", "-fdiagnostics-color", "-fcolor-diagnostics")


@dataclass
class CompileCommand:
    options: list[str] = field(default_factory=list)
    """The compiler, and all that is none of the following."""
    macros: list[str] = field(default_factory=list)
    search: list[str] = field(default_factory=list)
    source: str = ""
    output: str = ""
    depfile: str = ""
    is_for_gpu: bool = False

    @property
    def portable_options(self) -> list[str]:
        return [word for word in self.options if not word.startswith(_CHANGE_NO_HEADER)]

    @property
    def system_dirs(self) -> list[str]:
        return [
            word.removeprefix("-isystem") for word in self.search if word.startswith("-isystem")
        ]

    @property
    def include_dirs(self) -> list[str]:
        return [word.removeprefix("-I") for word in self.search if word.startswith("-I")]

    @property
    def search_words(self) -> list[str]:
        """nvcc takes `-isystem` only as a word of its own."""
        folders = (word for folder in self.system_dirs for word in ("-isystem", folder))
        return [*(f"-I{folder}" for folder in self.include_dirs), *folders]

    def as_launched(self) -> "CompileCommand":
        """With the paths of compile_commands.json made relative, as launcher.sh does."""
        build = os.getcwd()
        root = os.path.dirname(os.path.dirname(os.path.dirname(build)))

        def relative(word: str) -> str:
            return word.replace(f"{build}/", "", 1).replace(f"{root}/", "../../../", 1)

        return replace(self, search=[*map(relative, self.search)], source=relative(self.source))


def parse(words: Sequence[str]) -> CompileCommand | None:
    """None unless it is a plain compile of one C++ or CUDA file, as CMake writes it."""
    command, language = CompileCommand(), ""
    remaining = iter(words)
    for word in remaining:
        if word in _WITH_VALUE:
            option, value = word, next(remaining, "")
        else:
            option = next((o for o in ("-D", "-U", "-I", "-isystem") if word.startswith(o)), "")
            value = word.removeprefix(option).removeprefix("=" if option else "")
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
            case "-x":
                language = value
            case "" if word.startswith(_OPAQUE) or _PASSED_ON.search(word):
                return None
            case "" if word != "-MD":
                command.options.append(word)
    command.is_for_gpu = language == "cu"
    is_cxx = language == "c++" if language else command.source.endswith((".cpp", ".cc", ".cxx"))
    return command if command.is_for_gpu or is_cxx else None


def split_macro(word: str) -> tuple[str, str]:
    """("NAME", "=1") for "-DNAME=1"."""
    name = re.split(r"\W", word[2:])[0]
    return name, word[2 + len(name) :]
