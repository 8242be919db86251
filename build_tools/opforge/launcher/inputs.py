"""Everything that decided the result of one compile or link.

The compiler's depfile says what it read. It does not say what it looked for in vain, so the places
are listed too where a new file would hide one of those, or change what `__has_include` answers.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from opforge.base import process
from opforge.base.context import Environ
from opforge.cxx import depfile, includes
from opforge.cxx.command import SEARCH_OPTIONS, Command, CompilerArgument, is_native
from opforge.cxx.includes import Include
from opforge.inputs import state
from opforge.inputs.programs import SHOW_COMMANDS
from opforge.inputs.state import Row
from opforge.launcher.settings import LaunchSettings
from opforge.toolchain.compiler import Compiler

_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_OPTION_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "HIPCC_COMPILE_FLAGS_APPEND")
_PROCESSOR = ("grep", "-m2", "-E", "^(model name|flags|Features|CPU part)", "/proc/cpuinfo")
# With these, the temporary files have fixed names.
_DRY_RUN, _NVCC_DRY_RUN = "-### -save-temps -shared -x c++", "--dryrun --keep -c -x cu"
_HIPCC_DRY_RUN = "-### -save-temps --offload-arch=gfx900 -c -x hip"
_USES_THE_DATE = ("__DATE__", "__TIME__", "__TIMESTAMP__")
_EMBEDS = (".incbin", '.include "', '.include \\"')
_ASSEMBLER_READS = re.compile(r'\.(incbin|include)(?:\s|\\t)*\\?"([^"\\\n]+)')
# Options that name a file which the compiler reads, and which it lists in no depfile.
_FILE_OPTION = re.compile(
    r"-f[\w-]+|--?(specs|load|version-script|dynamic-list|script)|-optf|-T|-include-pch"
)
# Python files, libraries and editors' scratch files come and go all day.
_MAY_BE_INCLUDED = r"(?!\.|_opforge|build$).*(?<!\.py)(?<!\.so)(?<!\.o)(?<!~)"


class CompileInputs:
    def __init__(
        self,
        command: Command,
        read: Iterable[str],
        compiler: Compiler,
        settings: LaunchSettings,
        environ: Environ,
    ) -> None:
        """`read` has the absolute paths of the depfile. The command ran in the working folder."""
        self._command, self._settings, self._environ = command, settings, environ
        self._folder = os.getcwd()
        added = " ".join(environ.get(name, "") for name in _OPTION_VARIABLES).split()
        self._arguments = Command([*command.words, *added]).expanded(self._folder)
        named = _values(self._arguments, *SEARCH_OPTIONS)
        named += [path for name in _INCLUDE_VARIABLES for path in _listed(name, environ)]
        self._searched = [*dict.fromkeys(map(self._absolute, (*named, *compiler.include_folders)))]
        installed = (settings.torch, *map(self._absolute, compiler.include_folders))
        installed += (settings.aten_headers,) if settings.aten_headers else ()
        self._installed = tuple(f"{folder}/" for folder in installed)

        self._files = {path: state.describe(state.CONTENT, path) for path in read}
        self._sought: defaultdict[str, set[str]] = defaultdict(set)
        self._more: list[Row] = [*settings.declared_rows(is_link=False)]
        self._more += _option_files(self._arguments, self._folder)
        self.embeds_files = False
        self._scan()
        listings = (row for item in self._sought.items() for row in _listings(*item))
        self._listings = [*dict.fromkeys(listings)]
        self.unread = {path for row in self._listings for path in _files_in(row)} - {*self._files}
        """The files that exist under a name which the compiler may have looked for."""

    @property
    def rows(self) -> list[Row]:
        return [*self._files.values(), *self._more, *self._listings]

    @property
    def facts(self) -> list[tuple[str, str]]:
        """What its rows say, less all that differs between two equal checkouts."""
        others = (row.split("\0") for row in self._more if row.startswith(state.VARIABLE))
        dates = [(name, value) for _, name, _, value in others if name.isupper()]
        return [*state.files_in(self.rows).items(), *dates, *((path, "") for path in self.unread)]

    def _scan(self) -> None:
        macros = os.fsencode(" ".join(_values(self._arguments, "-D"))).decode("latin-1")
        texts = {path: includes.read(path) for path in self._files} | {"": f"#define {macros}"}
        anywhere = {*_values(self._arguments, "-include", "-imacros")}
        self._sought[self._folder] |= anywhere
        for folder in self._searched:
            anywhere |= {p[len(folder) + 1 :] for p in self._files if p.startswith(f"{folder}/")}
        found_by_search = frozenset(anywhere)
        for path, text in texts.items():
            beside, named = os.path.dirname(path) or self._folder, includes.asked_by(text)
            if path.startswith(f"{self._settings.root}/") and any(not item.name for item in named):
                self._list_all(beside)  # macros may paste any name together
            if self._is_editable(path):
                included = includes.included_by(text)
                if any(not item.name for item in included):
                    self._sought[beside] |= found_by_search
                named += [*included, *(Include(n, True) for n in includes.names_in_macros(text))]
                self._add_unreported(path, included)
            anywhere.update(item.name for item in named)
            self._sought[beside].update(item.name for item in named if item.is_quoted)
        for folder in self._searched:
            self._sought[folder] |= anywhere
        if any(word in text for text in texts.values() for word in _USES_THE_DATE):
            self._more.append(state.describe(state.VARIABLE, "SOURCE_DATE_EPOCH", self._environ))
        if clues := [text for text in texts.values() if any(word in text for word in _EMBEDS)]:
            self._add_embedded(clues)

    def _add_unreported(self, includer: str, included: list[Include]) -> None:
        """A depfile lacks the twin of a `#pragma once` header, and what only HIP kernels read."""
        for item in (item for item in included if item.name):
            path = self._absolute(item.find(includer, self._searched) or includer)
            if path not in self._files and self._is_editable(path):
                row = state.describe(state.CONTENT, path)
                digests = map(state.state_of, self._files.values())
                if self._command.language == "hip":
                    self._files[path] = row
                    self._add_unreported(path, includes.included_by(includes.read(path)))
                elif state.state_of(row) in digests:
                    self._files[path] = row

    def _list_all(self, beside: str) -> None:
        waiting = [beside, *(f for f in self._searched if self._is_editable(f"{f}/"))]
        entered = set()
        while waiting:
            real = os.path.realpath(folder := waiting.pop())
            if real not in entered and not os.path.exists(f"{folder}/pyvenv.cfg"):
                entered.add(real)
                row = state.describe(state.LISTING, state.entries_of(folder, (), _MAY_BE_INCLUDED))
                self._sought[folder] |= {n for n, is_dir in state.listed_in(row).items()}
                waiting += [f"{folder}/{n}" for n, is_dir in state.listed_in(row).items() if is_dir]
                self._more.append(row)

    def _add_embedded(self, texts: list[str]) -> None:
        """Macros often put an assembler's directive together, so the preprocessor is asked too."""
        words = [*self._command.without("-c", "-o"), "-E"]
        texts.append(re.sub(r"(?m)^# \d.*", "", process.attempt(words, env=self._environ).stdout))
        while texts:
            for directive, name in _ASSEMBLER_READS.findall(
                re.sub(r'(?<!\\)"\s*"', "", texts.pop())
            ):
                for path in {self._absolute(os.path.join(f, name)) for f in ("", *self._searched)}:
                    if path not in self._files:
                        self._files[path] = state.describe(state.CONTENT, path)
                        self.embeds_files |= os.path.isfile(path)
                        texts += [includes.read(path)] if directive == "include" else []

    def _is_editable(self, path: str) -> bool:
        return not (path.startswith(self._installed) or "-packages/" in path)

    def _absolute(self, path: str) -> str:
        return depfile.as_spelled(self._folder, path)


def of_link(
    command: Command,
    folder: str,
    reported: Iterable[str],
    compiler: Compiler,
    settings: LaunchSettings,
    environ: Environ,
) -> list[Row]:
    """`reported` comes from the linker's depfile, which an old linker does not write."""
    items = command.expanded(folder)
    searched = [*_values(items, "-L"), *_listed("LIBRARY_PATH", environ), *compiler.library_folders]
    names = {
        file
        for name in _values(items, "-l")
        for file in ([name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"])
    }
    folders = {depfile.as_spelled(folder, path) for path in searched}
    listings = [row for path in folders for row in _listings(path, names)]
    named = {depfile.as_spelled(folder, path) for path in (*reported, *_values(items, ""))}
    read = {*filter(os.path.isfile, named), *(path for row in listings for path in _files_in(row))}
    read |= {path for library in read for path in _referred_to(library, {folder, *folders})}
    return [
        *(state.describe(state.CONTENT, path) for path in sorted(read)),
        *(*listings, *_option_files(items, folder), *settings.declared_rows(is_link=True)),
        *([state.describe(state.PRESENCE, settings.aten_headers)] if settings.aten_headers else []),
    ]


def answers(command: Command, folder: str, settings: LaunchSettings, environ: Environ) -> list[Row]:
    """What no file shows, so that each check has to ask for it."""
    # Machines with different processors may share a home folder.
    items = command.expanded(folder)
    is_tuned = any(item.words == ("-mtune=native",) for item in items)
    asked = [state.output_of("/", _PROCESSOR)] * (is_tuned or any(map(is_native, items)))
    program = process.which(command.program[0], environ)
    if program and _is_script(program):
        usual = _HIPCC_DRY_RUN if program.endswith("hipcc") else _DRY_RUN
        words = [*command.program[1:], *(_NVCC_DRY_RUN if command.is_nvcc else usual).split()]
        asked.append(state.output_of(settings.root, [*SHOW_COMMANDS, program, *words]))
    return [state.describe(state.OUTPUT, subject, environ) for subject in asked]


def _is_script(program: str) -> bool:
    with suppress(OSError), open(program, "rb") as file:
        return file.read(2) == b"#!"
    return False


def _referred_to(library: str, folders: set[str]) -> Iterator[str]:
    """The members of a thin archive, and the files in a linker script. Few linkers report those."""
    with open(library, "rb") as file:
        start = file.read(8)
    names = []
    if start == b"!<thin>\n":
        names = re.findall(r"(?m)^(.+)/$", os.fsdecode(includes.read(library).encode("latin-1")))
    elif start.isascii() and start.decode().replace("\n", " ").isprintable() and start[:2] != b"!<":
        script = re.sub(r"-l([\w.+-]+)", r"lib\1.so lib\1.a", includes.read(library))
        names = re.findall(r'[^\s(),"]+', script)
    tops = (os.path.dirname(library), *folders)
    return filter(os.path.isfile, (os.path.join(top, name) for name in {*names} for top in tops))


def _listings(folder: str, names: Iterable[str]) -> Iterator[Row]:
    """One row for each folder on the way to these files, as far as the folders exist."""
    by_first_part: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        first, _, rest = name.partition("/")
        by_first_part[first] += [rest] if rest else []
    sought = by_first_part.keys() - {"", ".", ".."}
    entered = {"": "/", ".": folder, "..": f"{folder}/.."}
    if sought:
        yield (row := state.describe(state.LISTING, state.entries_of(folder, sought)))
        entered |= {
            n: os.path.join(folder, n) for n, is_dir in state.listed_in(row).items() if is_dir
        }
    for first, below in entered.items():
        if rest_of_names := by_first_part.get(first):
            yield from _listings(below, rest_of_names)


def _files_in(listing: Row) -> list[str]:
    folder = state.path_of(listing)
    return [os.path.join(folder, n) for n, is_dir in state.listed_in(listing).items() if not is_dir]


def _option_files(items: Sequence[CompilerArgument], folder: str) -> list[Row]:
    named = [item.words[0][1:] for item in items if item.name.startswith("@")]
    named += [item.value for item in items if item.value and _FILE_OPTION.fullmatch(item.name)]
    # The command that precompiles a header may name it too.
    makes_one = any(language.endswith("-header") for language in _values(items, "-x"))
    headers = [] if makes_one else _values(items, "-include")
    named += [f"{header}.{kind}" for header in headers for kind in ("gch", "pch")]
    paths = filter(os.path.isfile, (depfile.as_spelled(folder, path) for path in named))
    return [state.describe(state.CONTENT, path) for path in paths]


def _values(items: Sequence[CompilerArgument], *names: str) -> list[str]:
    return [item.value for item in items if item.name in names]


def _listed(variable: str, environ: Environ) -> list[str]:
    """An empty entry stands for the working folder."""
    return environ[variable].split(":") if environ.get(variable) else []
