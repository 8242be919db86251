"""Has the compiler preprocess a header, and tells what each file contributed."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from opforge.base import process
from opforge.base.context import Environ
from opforge.cxx import includes
from opforge.cxx.command import ARCHITECTURE_OPTIONS, Command
from opforge.launcher.headers.command import CompileCommand
from opforge.launcher.headers.declarations import Statement, statements

_MARKER = re.compile(r'\n# \d+ "((?:[^"\\\n]|\\.)*)".*')
_DIRECTIVE = re.compile(r"\n#\s*(?:(?:define|undef) (\w+))?.*")
_CONDITION = re.compile(r"#[ \t]*(?:if|elif)\w*((?:.*\\\r?\n)*.*)")
_COMMENT = re.compile(r"//.*|/\*.*?(?:\*/|$)", re.MULTILINE)
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))
_statements = functools.cache(lambda text: [*statements(text)])


def words_in(text: str) -> set[str]:
    """Several times quicker than a regular expression."""
    return set(text.encode("latin-1", "replace").translate(_ONLY_WORDS).decode().split())


def tested_in(text: str) -> set[str]:
    """The names in the conditions of its directives."""
    return words_in(_COMMENT.sub("", "\n".join(_CONDITION.findall(text)))) - {"defined"}


read = functools.cache(includes.read)


class Preprocessed:
    def __init__(self, header: str, command: CompileCommand, environ: Environ) -> None:
        """It raises OSError if the compiler refuses."""
        self._folders = [*command.include_dirs, *command.system_dirs]
        self._torch_headers = command.torch_headers
        pieces = _MARKER.split(f"\n{_preprocess(header, command, environ)}")
        parts = defaultdict(list)
        for name, text in zip(pieces[1::2], pieces[2::2], strict=True):
            parts[name].append(text)
        self.text: dict[str, str] = {}
        self.macros: defaultdict[str, list[str]] = defaultdict(list)
        self.includes: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        """For each file, the names that it includes. Those found in a named folder have a path."""
        for name, texts in parts.items():
            if os.path.isfile(path := re.sub(r"\\(.)", r"\1", name)):
                self._add(os.path.normpath(path), "".join(texts))
        self.path_of = {name: path for pairs in self.includes.values() for name, path in pairs}
        self.path_of[header] = self._find(header, None)

    def _add(self, path: str, text: str) -> None:
        self.macros[path] += filter(None, _DIRECTIVE.findall(text))
        for name, is_quoted in includes.included_by(text):
            beside = os.path.dirname(path) if is_quoted else None
            self.includes[path] += [(name, self._find(name, beside))] if name else []
        self.text[path] = self.text.get(path, "") + _DIRECTIVE.sub("", text)

    @functools.cache  # noqa: B019
    def _find(self, name: str, beside: str | None) -> str:
        paths = (
            os.path.normpath(f"{folder}/{name}") for folder in (beside, *self._folders) if folder
        )
        return next(filter(os.path.isfile, paths), "")

    def is_torchs(self, path: str) -> bool:
        """With pybind11, of which a project may have its own."""
        return path.startswith(self._torch_headers) or "/pybind11/" in path

    def reached_from(self, starts: Iterable[str], cut: Collection[tuple[str, str]]) -> set[str]:
        """`cut` has the includes not to follow, each as a file and the name that it includes."""
        reached, waiting = set(), [*starts]
        while waiting:
            if (path := waiting.pop()) in self.text and path not in reached:
                reached.add(path)
                waiting += [found for name, found in self.includes[path] if (path, name) not in cut]
        return reached

    def statements(self, paths: Iterable[str]) -> list[Statement]:
        return [item for path in paths for item in _statements(self.text[path])]

    def tested_in(self, paths: Iterable[str]) -> set[str]:
        return tested_in("\n".join(map(read, paths)))


def _preprocess(header: str, command: CompileCommand, environ: Environ) -> str:
    words, asking = command.options, ["-dD", "-dI", "-xc++"]
    if command.is_for_gpu:  # nvcc preprocesses for one architecture at most
        words = Command(words).without(*ARCHITECTURE_OPTIONS)
        asking = ["-Xcompiler=-dD,-dI", "-x", "cu"]
    words = [*words, *command.search_words, *command.macros, "-include", header, "-E", *asking]
    result = process.attempt([*words, os.devnull], env=environ)
    if result.returncode != 0:
        raise OSError(result.stderr)
    return result.stdout
