"""Finds the symbols that a library uses and that nothing in the process will define.

The linker lets these pass in a Python module, in a helper library and in all that a setup.py links.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from opforge import binary
from opforge.base.log import Logger, some
from opforge.binary.dependencies import Load, Need, follow
from opforge.binary.model import Binary, DamagedBinaryError
from opforge.project import prebuilt
from opforge.runtime.binaries import demangled
from opforge.runtime.causes import is_of_torch
from opforge.toolchain import provided_libraries
from opforge.toolchain.target import Target
from opforge.verify.loading import providers
from opforge.verify.loading.binaries import WheelBinaries
from opforge.verify.loading.faults import Fault

_OF_A_SANITIZER = re.compile(r"__(sanitizer|[almt]san|hwasan|ubsan)_")
_OF_PYTHON = re.compile(r"_?Py")
# The linker has seen every symbol that is taken from these, since each has a version.
_VERSIONED = re.compile(r"ld-|lib(c|m|mvec|dl|rt|pthread|util|stdc\+\+|gcc_s|gomp|atomic)\.so")


class SymbolSearch:
    def __init__(
        self, wheel: WheelBinaries, target: Target, folders: Sequence[str], sites: Sequence[str]
    ) -> None:
        """`folders` may have the needed libraries or their stubs, and `sites` the requirements."""
        self._wheel, self._target = wheel, target
        self._read, self._symbols = cache(binary.read_if_sound), cache(binary.read_symbols)
        names = filter(prebuilt.is_library, providers.installed_files(wheel.requirements, sites))
        files = sorted(f"{site}/{name}" for name in names for site in sites)
        files = [file for file in files if os.path.isfile(file)]
        self._folders = [*dict.fromkeys([*folders, *map(os.path.dirname, files)])]
        self._folders += providers.system_folders()
        of_torch = Path(target.torch.prefix, "lib")
        # These may lend their symbols to a library that does not link them. torch lends few.
        self._lenders = [Path(target.python.executable), of_torch / "libtorch_global_deps.so"]
        self._lenders += [Path(file) for file in files if "/torch/" not in file]
        if wheel.shares_symbols:
            named = filter(prebuilt.is_library, wheel.names_in_python)
            self._lenders += [item.path for item in wheel.all]
            self._lenders += of_torch.glob("*.so*")
            self._lenders += [Path(folder, name) for name in named for folder in self._folders]

    def faults(self, log: Logger) -> Iterator[Fault]:
        """Checks each declared library, and those of the wheel that it links."""
        wheel = self._wheel
        loads = [load for first, load in wheel.loads.items() if first in wheel.declared]
        for item in dict.fromkeys(item for load in loads for item in load.binaries):
            try:
                its_loads = [load for load in loads if item in load.binaries]
                missing, absent = self._undefined(item, its_loads)
            except DamagedBinaryError:
                continue
            if not missing:
                continue
            text = f"{item.member} uses {some(sorted(map(demangled, missing)), 5)}"
            if absent:
                log.warn(f"{text}, which only {some(absent)} could define; this machine lacks that")
            else:
                yield Fault(
                    f"{text}, which no library that is loaded with it defines",
                    self._fix(item, missing),
                )

    def _undefined(self, item: Binary, loads: list[Load]) -> tuple[set[str], list[str]]:
        """Also returns the names of the needed libraries that cannot be found."""
        used = self._symbols(item).unversioned_imports
        missing = {name for name in used if not _OF_A_SANITIZER.match(name)}
        absent, knows_python = set(), False
        for other in self._in_process(loads) if missing else ():
            if isinstance(other, str):
                absent.add(other)
            elif other.machine == item.machine:
                missing -= (exports := self._symbols(other).exports)
                knows_python |= "Py_Initialize" in exports
            if not missing:
                break
        if not knows_python:  # it is another platform's
            missing = {name for name in missing if not _OF_PYTHON.match(name)}
        return missing, sorted(name for name in absent if not _VERSIONED.match(name))

    def _in_process(self, loads: list[Load]) -> Iterator[Binary | str]:
        """Yields each binary whose symbols they can see, or the name of one that is not found."""
        yield from (item for load in loads for item in load.binaries)
        for need in (need for load in loads for need in load.unmet):
            if (first := self._find(need)) is None:
                yield need.name
                continue
            load = follow(first, self._find)
            yield from load.binaries
            if not provided_libraries.is_provided(need.name):
                yield from (deeper.name for deeper in load.unmet)
        for first in self._existing(self._lenders):
            yield from follow(first, self._find).binaries

    def _find(self, need: Need) -> Binary | None:
        name, folders = os.path.basename(need.name), (*need.absolute_folders, *self._folders)
        stub = f"{name.partition('.so')[0]}.so"  # it has only the name that the linker looks for
        paths = [*need.places, *(f"{folder}/{file}" for file in (name, stub) for folder in folders)]
        # The system may have 32-bit libraries too.
        fitting = (item for item in self._existing(paths) if item.machine == need.by.machine)
        return need.loaded or next(fitting, None)

    def _existing(self, paths: Iterable[str | Path]) -> Iterator[Binary]:
        return filter(None, (self._read(Path(p).resolve()) for p in paths if os.path.isfile(p)))

    def _fix(self, item: Binary, missing: set[str]) -> str:
        torch, of_torch = self._target.torch, [*filter(is_of_torch, missing)]
        other_string = r"\bstd::string\b" if torch.cxx11_abi else "cxx11"
        if any(re.search(other_string, demangled(name)) for name in of_torch):
            return f"compile with _GLIBCXX_USE_CXX11_ABI={int(torch.cxx11_abi)}, as this torch is"
        libraries = sorted(Path(torch.prefix).glob("lib/lib*.so")) if of_torch else ()
        for library in self._existing(libraries):
            if not self._symbols(library).exports.isdisjoint(of_torch):
                return f"link {item.path.name} with -l{library.path.stem.removeprefix('lib')}"
        return (
            f"link {Path(item.member).name} with the library or source that defines it; "
            "if a flag leaves that out, leave out the call too, with #if"
        )
