"""Which names a source file has, with all that it may include. No condition is evaluated."""

import os
import re
from collections.abc import Collection, Iterator

from opforge.cxx import includes
from opforge.launcher.headers import preprocessed
from opforge.launcher.headers.command import CompileCommand, split_macro
from opforge.launcher.headers.declarations import marked_words

_DEFINE = re.compile(r"#[ \t]*(?:define|undef)[ \t]+(\w+)")
_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"?')
_USES_TORCH = re.compile(
    r"\b(?:(?:torch|at|c10|py)\s*::|namespace\s+(?:torch|at|c10)\b|pybind11|PYBIND11_|TORCH_)"
)


class Usage:
    """A header is a library's if it is torch's, or lies outside the project and uses no torch."""

    def __init__(self, command: CompileCommand) -> None:
        system = {os.path.realpath(folder) for folder in command.system_dirs}
        own = [folder for folder in command.include_dirs if os.path.realpath(folder) not in system]
        self._folders, self._torch_headers = [*own, *command.system_dirs], command.torch_headers
        bodies = " ".join(split_macro(word)[1] for word in command.macros)
        self._words = marked_words(f"#define {bodies}")
        self._unscanned: list[str] = []
        self.defined: set[str] = set()
        self.included: set[str] = set()
        """The libraries' headers that its own code names."""
        self.computes_includes = False
        self._libraries: list[str] = []
        self._seen: set[str] = set()
        self.late_libraries: set[str] = set()
        """Those that only the compiler has found."""
        self._read_own(command.source)

    @property
    def words(self) -> set[str]:
        """Found on demand: with a large template library, that takes seconds."""
        while self._unscanned:
            text = includes.without_includes(self._unscanned.pop())
            self._words |= marked_words(_STRING.sub(" ", text))
        return self._words

    @property
    def names(self) -> set[str]:
        return {word[1:] for word in self.words if word.startswith(".")}

    def take_in(self, read: Collection[str]) -> list[str]:
        """Adds files that the compiler has read. Returns those of its own that the scan missed."""
        own = {path for path in read if self._is_own(path)}
        missed = [path for path in own if os.path.realpath(path) not in self._seen]
        self.late_libraries.update({*read} - own)
        for path in missed:
            self._read_own(path)
        return missed

    def library_texts(self, skipped: Collection[str]) -> Iterator[str]:
        """Of those headers and all that they may include, apart from `skipped`."""
        waiting, seen = [*self._libraries], set(skipped)
        while waiting:
            if (path := os.path.normpath(waiting.pop())) not in seen:
                seen.add(path)
                yield (text := preprocessed.read(path))
                found = (item.find(path, self._folders) for item in includes.included_by(text))
                waiting += filter(None, found)

    def _read_own(self, source: str) -> None:
        waiting = [source]
        while waiting:
            path = waiting.pop()
            if (real := os.path.realpath(path)) in self._seen:
                continue
            self._seen.add(real)
            text = includes.without_comments(preprocessed.read(path))
            self._unscanned.append(text)
            self.defined.update(_DEFINE.findall(text))
            for item in includes.included_by(text):
                self.computes_includes |= not item.name
                found = item.find(path, self._folders)  # None for a standard header too
                if found and self._is_own(found):
                    waiting.append(found)
                elif found:
                    self.included.add(item.name)
                    self._libraries.append(found)

    def _is_own(self, path: str) -> bool:
        if path.startswith(self._torch_headers):
            return False
        is_outside = path.startswith("/") or "-packages/" in os.path.realpath(path)
        return not is_outside or bool(_USES_TORCH.search(preprocessed.read(path)))
