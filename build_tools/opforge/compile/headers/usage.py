"""Which names a source file has, with all that it may include. No condition is evaluated."""

import os
import re
from collections.abc import Collection, Iterator

from opforge.compile.headers import preprocessed
from opforge.compile.headers.command import CompileCommand, split_macro
from opforge.compile.headers.declarations import marked_words
from opforge.compile.headers.preamble import without_comments
from opforge.compile.headers.preprocessed import TORCH_FOLDER
from opforge.plan.model import EXTERNAL_FOLDER

_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*(?:include\w*|import)[ \t]*(?:([<"])([^>"\n]+).*|\w)')
_DEFINE = re.compile(r"#[ \t]*(?:define|undef)[ \t]+(\w+)")
_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"')
_USES_TORCH = re.compile(r"\b(?:torch|at|c10|py|pybind11)::|namespace\s+(?:torch|at|c10)\b")


class Usage:
    """A header is a library's if it is torch's, or lies outside the project and uses no torch."""

    def __init__(self, command: CompileCommand) -> None:
        system = {os.path.realpath(folder) for folder in command.system_dirs}
        own = [folder for folder in command.include_dirs if os.path.realpath(folder) not in system]
        self._folders = [*own, *command.system_dirs]
        bodies = " ".join(split_macro(word)[1] for word in command.macros)
        self.words = marked_words(f"#define {bodies}")
        self.defined: set[str] = set()
        self.included: set[str] = set()
        """The libraries' headers that its own code names."""
        self.computes_includes = False
        self._libraries: list[str] = []
        self._seen: set[str] = set()
        self._read_own(command.source)

    @property
    def names(self) -> set[str]:
        return {word[1:] for word in self.words if word.startswith(".")}

    def library_texts(self, skipped: Collection[str]) -> Iterator[str]:
        """Of those headers and all that they may include, apart from `skipped`."""
        waiting, seen = [*self._libraries], set(skipped)
        while waiting:
            if (path := os.path.normpath(waiting.pop())) not in seen:
                seen.add(path)
                yield (text := preprocessed.read(path))
                found = (self._find(name, quote, path) for quote, name in _INCLUDE.findall(text))
                waiting += filter(None, found)

    def _read_own(self, source: str) -> None:
        waiting = [source]
        while waiting:
            path = waiting.pop()
            if (real := os.path.realpath(path)) in self._seen:
                continue
            self._seen.add(real)
            text = without_comments(preprocessed.read(path))
            self.words |= marked_words(_STRING.sub(" ", _INCLUDE.sub("", text)))
            self.defined.update(_DEFINE.findall(text))
            for quote, name in _INCLUDE.findall(text):
                self.computes_includes |= not name
                found = self._find(name, quote, path)
                if found and self._is_own(found):
                    waiting.append(found)
                elif found:
                    self.included.add(name)
                    self._libraries.append(found)

    def _find(self, name: str, quote: str, includer: str) -> str | None:
        """None for a standard header too, which depends on nothing of torch."""
        beside = [os.path.dirname(includer)] if quote == '"' else []
        paths = (os.path.join(folder, name) for folder in (*beside, *self._folders))
        return next(filter(os.path.isfile, paths), None)

    def _is_own(self, path: str) -> bool:
        if path.startswith(TORCH_FOLDER):
            return False
        is_outside = path.startswith(("/", f"{EXTERNAL_FOLDER}/"))
        return not is_outside or bool(_USES_TORCH.search(preprocessed.read(path)))
