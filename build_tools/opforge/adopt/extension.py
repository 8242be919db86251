"""Reads the commands of a setup.py's extensions into the lists of libraries."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from opforge.adopt.paths import PathSpeller
from opforge.cxx.command import (
    ARCHITECTURE_OPTIONS,
    DEPFILE_OPTIONS,
    SEARCH_OPTIONS,
    Command,
    CompilerArgument,
    arguments,
    standard_in,
    words_of,
)
from opforge.project.globs import SOURCE_SUFFIXES
from opforge.setup_py.architectures import named_by
from opforge.setup_py.description import BuiltExtension, CompilerCall
from opforge.setup_py.simulation.setup_run import SetupRun
from opforge.toolchain.target import Target

Words = tuple[str, ...]
"""One path, one macro, or one option with its value."""
Lists = dict[str, list[Words]]
"""Those of one library, by their keys in pyproject.toml."""

KEYS = ("sources", "include-dirs", "defines", "cxx-flags", "cuda-flags", "link-flags")
OVERFLOW_OPTIONS = ("-fwrapv", "-fno-strict-overflow")
"""Those of Python's own options that change what code computes."""

_NO_HALF = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
_SUPPLIED = re.compile(
    r"-O3|-fPIC|--compiler-options '-fPIC'|--expt-relaxed-constexpr"
    r"|-D(NDEBUG|_GLIBCXX_USE_CXX11_ABI|Py_LIMITED_API|TORCH_API_INCLUDE_EXTENSION_H"
    rf"|TORCH_EXTENSION_NAME|PYBIND11_(COMPILER_TYPE|STDLIB|BUILD_ABI)|__CUDA_NO_({'|'.join(_NO_HALF)})__)(=.*)?"
    r"|-l(c10(_cuda)?|torch(_cpu|_cuda|_python)?|cudart(_static)?)|-Wl,--enable-new-dtags"
)
_SEVERAL_WORDS = re.compile(
    r"-[\w-]+ \S+|-(?!Xcompiler=|-compiler-options=)[^\s\"']+( +-[^\s\"']+)+"
)
_NATIVE = re.compile(r"-m(arch|cpu)=native")
_RUN_PATH = re.compile(r"-Wl,(?:--enable-new-dtags,)?(?:--?rpath[,=]|-R,?)([^,]+)")


class Extension(NamedTuple):
    file: str
    uses_cuda: bool
    lists: Lists
    """Empty if opforge cannot build it."""
    architectures: tuple[str, ...] = ()
    """Empty if no command names any."""


class ExtensionReader:
    def __init__(self, root: Path, run: SetupRun, target: Target, setup_py: str) -> None:
        self._root, self._run, self._target = root, run, target
        self._usual = {(item.name, item.value) for item in arguments(run.usual_options)}
        self.notes: list[str] = []
        """What the lists do not carry over."""
        self.paths = PathSpeller(root, run, target, setup_py, self.notes)

    def read(self) -> dict[str, Extension]:
        built, found = {item.name: item for item in self._run.description.built()}, {}
        for declared in self._run.description.extensions:
            name = declared["name"]
            extension = Extension(declared["file"], self._run.uses_cuda(name), {})
            if obstacle := next(self._obstacles(name, built.get(name)), None):
                self.notes.append(f"the extension {name}: {obstacle}")
            else:
                options = (item for call in built[name].compiles for item in call.command.arguments)
                named = named_by(options, with_bare_ptx=True)
                extension = extension._replace(lists=self._lists(built[name]), architectures=named)
            found[name.replace("/", ".")] = extension
        return found

    def _obstacles(self, name: str, built: BuiltExtension | None) -> Iterator[str]:
        compiled = [call.command.source for call in built.compiles] if built else []
        for path in map(self.paths.relative, compiled or self._run.sources[name]):
            if not path.endswith((*SOURCE_SUFFIXES, ".pyx")):
                yield f"opforge cannot compile {path}"
            elif not self.paths.exists(path):
                needs_cython = (self._root / path).with_suffix(".pyx").exists()
                yield f"there is no {path}{'; install Cython' * needs_cython}"
        if not compiled or len(compiled) < len(self._run.sources[name]):
            yield "it lists no sources, or setuptools does not compile them"

    def _lists(self, built: BuiltExtension) -> Lists:
        """The first file for each compiler stands for the others."""
        lists: Lists = {key: [] for key in KEYS}
        commands = sorted(
            (call.command for call in built.compiles), key=lambda c: c.language == "c"
        )
        first = {_key_of(command): command for command in reversed(commands)}
        # setuptools puts `define_macros` before the output, and `extra_compile_args` after it.
        leading = [self._split(command)[0] for command in first.values()]
        macros = [i for i in leading[0] if i.name == "-D" and all(i in other for other in leading)]
        lists["defines"] = [(i.value,) for i in macros if not _SUPPLIED.fullmatch(f"-D{i.value}")]
        for key, command in sorted(first.items(), reverse=True):
            before, after = self._split(command)
            own = [*(item for item in before if item not in macros), *after]
            lists[key] = [*self._compile_options(own, lists["include-dirs"])]
        for command in commands:
            lists["sources"].append((self.paths.spelled(command.source),))
            like = first[_key_of(command)]
            (before, after), (usual, more) = self._split(command), self._split(like)
            extra = {*before, *after} - {*usual, *more}
            if extra or (command.language == like.language and {*more} - {*after}):
                self.notes.append(f"the options of {lists['sources'][-1][0]}, which has its own")
        if any(c.source.endswith(".c") and c.language == "c++" for c in commands):
            lists["cxx-flags"].append(("-xc++",))
        if (nvcc := first.get("cuda-flags")) and nvcc.is_nvcc:  # opforge defines them, like torch
            names = (f"__CUDA_NO_{name}__" for name in _NO_HALF)
            lists["cuda-flags"][:0] = [(f"-U{n}",) for n in names if n not in nvcc.values("-D")]
        lists["include-dirs"] = [*dict.fromkeys(lists["include-dirs"])]
        lists["link-flags"] = [*self._link_options(built, ("-fopenmp",) in lists["cxx-flags"])]
        return lists

    def _split(self, command: Command) -> tuple[list[CompilerArgument], list[CompilerArgument]]:
        """Its arguments before the output, less Python's own, and those after it."""
        place = [item.name for item in command.arguments].index("-o")
        skipped = ("-c", *DEPFILE_OPTIONS)
        before = [
            item
            for item in command.arguments[:place]
            if item.name not in skipped and (item.name, item.value) not in self._usual
            if item.value != command.source or item.name
        ]
        words = words_of(command.arguments[place + 1 :])
        # setup.py files often put several words in one string.
        parts = (word.split() if _SEVERAL_WORDS.fullmatch(word) else [word] for word in words)
        return before, arguments(word for part in parts for word in part if word)

    def _compile_options(
        self, items: Iterable[CompilerArgument], folders: list[Words]
    ) -> Iterator[Words]:
        """Folders move to `folders`, because compilers do not run in the project's."""
        of_torch = self._target.torch.cxx_standard
        for item in items:
            name, value, words = item
            if name in SEARCH_OPTIONS:
                folders += [(path,) for path in self.paths.searched(value, "CPPFLAGS")]
            elif name == "-include" and self.paths.exists(value):
                folders.append((".",))
                yield name, self.paths.spelled(value)
            elif name == "-ccbin":
                note = "-ccbin: nvcc uses the C++ compiler, or CUDAHOSTCXX"
                self.notes += [] if (name, value) in self._usual else [note]
            elif _NATIVE.search(" ".join(words)):
                self.notes.append(
                    "-march=native: its wheels crash on other processors; set CXXFLAGS"
                )
                passed = re.findall(r"[^\s,\"']+", value) if name == "-Xcompiler" else []
                yield from ((f"-Xcompiler={w}",) for w in passed if not _NATIVE.fullmatch(w))
            elif (standard := standard_in(words)) and standard <= of_torch:  # torch refuses older
                yield from [(f"-std=gnu++{of_torch}",)] * value.startswith("gnu")
            elif name not in ARCHITECTURE_OPTIONS and not _SUPPLIED.fullmatch(" ".join(words)):
                yield words

    def _link_options(self, built: BuiltExtension, has_openmp: bool) -> Iterator[Words]:
        before, after = self._split(built.link.command)
        objects = {call.output for call in built.compiles}
        for call in map(CompilerCall.of, self._run.description.calls):
            if call.command.has("-dlink") and call.output in built.link.command.inputs:
                objects.add(call.output)
                self.notes.append(f"dlink of {built.name}: opforge links what -rdc=true compiles")
        of_cflags = ("-D", "-U", "-std", *SEARCH_OPTIONS)  # setuptools gives those to the link too
        before = [i for i in before if i.name not in of_cflags and not _NATIVE.search(i.words[0])]
        for name, value, words in (*dict.fromkeys(before), *after):
            text = "".join(words)
            if name == "-L":
                yield from ((f"-L{path}",) for path in self.paths.searched(value, "LDFLAGS"))
            elif run_path := _RUN_PATH.fullmatch(text):
                folders = (self.paths.at_run_time(f, built.file) for f in run_path[1].split(":"))
                yield from ((f"-Wl,-rpath,{folder}",) for folder in folders if folder)
            elif text == "-fopenmp":
                yield from [] if has_openmp else [words]
            elif _SUPPLIED.fullmatch(text) or self._target.torch.folder in text:
                continue
            elif name:
                yield from self._with_linkers_files(words)
            elif os.path.normpath(built.link.path(value)) not in objects:
                if not self.paths.exists(value):
                    self.notes.append(f"the code that makes {value}: it must exist before a build")
                yield (self.paths.if_file(value),)

    def _with_linkers_files(self, words: Words) -> list[Words]:
        """The linker runs elsewhere, and opforge resolves only a path that is a whole word."""
        parts = words[0].split(",")[1:] if words[0].startswith("-Wl,") else []
        pieces = [piece for part in parts for piece in part.split("=", 1)]
        if any(map(self.paths.is_file, pieces)):
            return [tuple(w for p in pieces for w in ("-Xlinker", self.paths.if_file(p)))]
        return [tuple(map(self.paths.if_file, words))]


def _key_of(command: Command) -> str:
    return "cuda-flags" if command.language in ("cu", "hip") else "cxx-flags"
