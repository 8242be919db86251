"""What a project's own CMake code looked at, read from CMake's trace.

CMake lists only the files that it ran. Globs, files that were read or tested, and environment
variables are found here, so that a change in one of them can make CMake run again.
"""

import fnmatch
import json
import os
import re
from collections.abc import Iterator
from itertools import filterfalse, pairwise
from pathlib import Path
from typing import Literal

from opforge.base.context import Environ
from opforge.inputs import state
from opforge.project.globs import walk
from opforge.project.model import Project

Kind = Literal["glob", "recursive glob", "content", "existence", "written"]

_OURS = f"{Path(__file__).parents[2]}/"
_IN_CMAKES_OWN = re.compile(r'"file":"[^"]*/share/cmake[^/]*/Modules/')
_READS_A_FILE = re.compile(r"READ|READ_SYMLINK|STRINGS|MD5|SHA\w+|SIZE|TIMESTAMP|COPY_FILE")
_TESTS_A_PATH = ("EXISTS", "IS_DIRECTORY", "IS_SYMLINK", "IS_READABLE", "IS_EXECUTABLE")
_SEARCH_VARIABLES = {"CMAKE_REQUIRED_INCLUDES", "CMAKE_PREFIX_PATH", "CMAKE_INCLUDE_PATH"}
_SEEKS = re.compile(r"find_\w+|pkg_\w+|check_include_\w+|check_library_exists")
_NAMES_PREFIXES = re.compile(r"PATH|CMAKE_\w+_PATH|PKG_CONFIG_PATH|\w+_(ROOT|DIR)")
_BELOW_A_PREFIX = ("include", "lib", "lib64", "lib/*-linux-*", "share")
_VARIABLE = re.compile(rb"\bENV(?:\{|\s+)(\w+)")


class Observations:
    def __init__(
        self, trace: Path | None, project: Project, build_dir: Path, environ: Environ
    ) -> None:
        """There is no `trace` for a project that has no CMake code of its own."""
        self.rows: list[state.Row] = []
        self.files: list[str] = []
        """Those that it read."""
        self.written: set[str] = set()
        self.programs: set[str] = set()
        """The CMake files that run a program."""
        self._sought: set[str] = set()
        self._project, self._build = project, f"{build_dir}/"
        self.scripts = self._read_trace(trace) if trace else set()
        """The CMake files that ran."""
        texts = (Path(script).read_bytes() for script in self.scripts if os.path.isfile(script))
        names = {name.decode() for text in texts for name in _VARIABLE.findall(text)}
        names |= {"SOURCE_DATE_EPOCH"} if trace else set()  # string(TIMESTAMP) reads it
        self.rows += [state.describe(state.VARIABLE, name, environ) for name in names]
        places = _places_of_packages(self._sought, environ) if self._sought else ()
        inside = (
            f"{project.root}/",
            f"{project.real_build_root}/",
            self._build,
        )  # builds write there
        self.rows += [row for row in places if not f"{state.path_of(row)}/".startswith(inside)]

    def on_call(self, name: str, arguments: list[str], file: str, folder: str) -> None:
        """For a subclass: `file` has called this command, with `folder` as the source folder."""

    def _read_trace(self, trace: Path) -> set[str]:
        root, scripts, found = self._project.root, set[str](), set[tuple[Kind, str]]()
        folders: dict[int, str] = {}  # the current source folder, by the depth of its entry
        with open(trace, "rb") as lines:
            texts = (line.decode(errors="replace") for line in lines)
            for call in map(json.loads, filterfalse(_IN_CMAKES_OWN.search, texts)):
                file, depth = call.get("file"), call.get("global_frame", 0) - call.get("frame", 0)
                if call.get("frame") == 1:
                    folders[depth] = os.path.dirname(file)
                if not file or file.startswith(self._build):
                    continue
                scripts.add(file)
                words = [word for argument in call["args"] for word in argument.split(";")]
                name, folder = call["cmd"].lower(), folders.get(depth, os.path.dirname(file))
                paths = _paths_in(name, words, root)
                found |= {(kind, os.path.join(folder, path)) for kind, path in paths if path}
                # An installed package's CMake files ask programs only about that package.
                if name in ("execute_process", "exec_program") and _is_of(root, file):
                    self.programs.add(file)
                if _SEEKS.fullmatch(name) or _SEARCH_VARIABLES.intersection(words[:2]):
                    self._sought.update(words if _is_of(root, file) else ())
                self.on_call(name, call["args"], file, folder)
        for kind, path in (item for item in found if not item[1].startswith(self._build)):
            self._add(kind, path)
        return scripts

    def _add(self, kind: Kind, path: str) -> None:
        if kind == "written":
            self.written.add(os.path.normpath(path))
        elif kind == "existence":
            places = [path, *map(str, Path(path).parents)]  # a link on the way may be turned
            self.rows += [state.describe(state.PRESENCE, place) for place in places]
        elif kind == "content":
            below = self._list(f"{path}/*", recursive=True) if os.path.isdir(path) else [path]
            self.files += below
        else:
            self._list(path, recursive=kind == "recursive glob")

    def _list(self, pattern: str, *, recursive: bool) -> list[str]:
        """Lists all that CMake's glob can match, and perhaps more. Returns the files among that."""
        folder, name = os.path.split(pattern)
        fixed = folder
        while re.search(r"[*?[]", fixed) and not os.path.isdir(fixed):
            fixed = os.path.dirname(fixed)
        is_deep = (recursive or fixed != folder) and os.path.isdir(fixed)
        skipped = [self._project.build_root.parent]
        below = walk(Path(fixed).resolve(), skipped) if is_deep else []
        folders = {fixed, *(f"{fixed}/{parent}" for n in below for parent in Path(n).parents[:-1])}
        # A name without a suffix may be a new folder, which has to be entered.
        wanted = fnmatch.translate(name) + r"|(?!build$)[^.]+" * is_deep
        self.rows += [
            state.describe(state.LISTING, state.entries_of(f, (), wanted)) for f in folders
        ]
        return [f"{fixed}/{path}" for path in below]


def _places_of_packages(words: set[str], environ: Environ) -> Iterator[state.Row]:
    """Where CMake's search would meet a new package. `words` are the arguments of the search."""
    variables = {*filter(_NAMES_PREFIXES.fullmatch, environ)}
    listed = (path for name in variables for path in environ[name].split(os.pathsep))
    prefixes = {re.sub("/s?bin/?$", "", path) for path in (*listed, *words) if path[:1] == "/"}
    names = "|".join(sorted(filter(str.isidentifier, words)))
    named = rf"(?i)(lib)?({names})([-_]\d.*|\.\w+|-?config\.cmake)?|cmake|include|lib|lib64|share"
    for prefix in {*prefixes, "/usr", "/usr/local", "/opt"} - {""}:
        yield state.describe(state.LISTING, state.entries_of(prefix, (), named))
        for folder in (f for below in _BELOW_A_PREFIX for f in Path(prefix).glob(below)):
            own = (p for p in folder.glob("cmake/*") if re.fullmatch(named, p.name))
            for path in (folder, folder / "cmake", folder / "pkgconfig", *own):
                yield state.describe(state.STAMP, str(path))
    for name in {f"{spelling}_ROOT" for w in names.split("|") for spelling in (w, w.upper())}:
        yield state.describe(state.VARIABLE, name, environ)


def _is_of(root: Path, file: str) -> bool:
    """Whether it is no installed package's. A monorepo keeps some of its code beside the root."""
    name = os.path.relpath(file, root)
    is_installed = name.startswith("../") and re.search(r"/(lib(32|64)?|share)/", name)
    return not (is_installed or "-packages/" in file or file.startswith(_OURS))


def _paths_in(command: str, words: list[str], root: Path) -> Iterator[tuple[Kind, str]]:
    pairs = list(pairwise(words))
    if command in ("if", "elseif", "while"):
        yield from (("existence", path) for test, path in pairs if test in _TESTS_A_PATH)
    elif command == "include" and "OPTIONAL" in words:
        yield "existence", words[0]
    elif command in ("get_filename_component", "file") and {"REALPATH", "REAL_PATH"} & set(words):
        yield "existence", words[1]
    elif command.startswith("find_") or _SEARCH_VARIABLES.intersection(words[:2]):
        own = (word for word in words if f"{word}/".startswith(f"{root}/"))
        yield from (("recursive glob", f"{folder}/*") for folder in own)
    elif command == "configure_file" or (command == "file" and words[0] in ("WRITE", "APPEND")):
        yield "written", words[1]
    elif command == "aux_source_directory":
        yield "glob", f"{words[0]}/*"
    elif command == "file" and words[0] in ("GLOB", "GLOB_RECURSE"):
        kind: Kind = "glob" if words[0] == "GLOB" else "recursive glob"
        keywords = ("RELATIVE", "LIST_DIRECTORIES", "CONFIGURE_DEPENDS", "FOLLOW_SYMLINKS")
        for before, word in pairs[1:]:
            if word not in keywords and before not in keywords[:2]:
                yield kind, word
    elif command == "file" and _READS_A_FILE.fullmatch(words[0]):
        yield "content", words[1]
    elif command == "file" and words[0] in ("COPY", "INSTALL") and "DESTINATION" in words:
        yield from (("content", path) for path in words[1 : words.index("DESTINATION")])
    elif command == "file" and words[0] in ("GENERATE", "ARCHIVE_EXTRACT"):
        yield from (("content", path) for keyword, path in pairs if keyword == "INPUT")
