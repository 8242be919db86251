"""The binaries of a wheel, and which of their needs the wheel itself meets."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from opforge import binary
from opforge.binary.dependencies import Load, Need, follow
from opforge.binary.model import Binary, DamagedBinaryError
from opforge.package.wheel_reader import MAX_METADATA_BYTES
from opforge.project.prebuilt import is_library

SITE_PACKAGES = "/environment/lib/python/site-packages"
"""Where we imagine the wheel to be installed."""

_SCHEMES = {"data": "/environment", "scripts": "/environment/bin"}
_LOADS_A_LIBRARY = re.compile(r"CDLL|LoadLibrary|load_library|dlopen")
_SHARES_SYMBOLS = re.compile(r"RTLD_GLOBAL|setdlopenflags")
_LISTS_A_FOLDER = re.compile(r"listdir|iterdir|scandir|walk")
_QUOTED_NAME = re.compile(r"""["'/]([\w.*?+-]{2,200})(?=["'])""")
_FORMATTED = re.compile(r"\{[\w.]*\}|%s")


@dataclass(frozen=True)
class WheelBinaries:
    all: Sequence[Binary]
    damaged: Mapping[str, str]
    """A message for each member that cannot be read."""
    requirements: Sequence[Requirement]
    declared: Sequence[str]
    """The members that opforge's loader loads."""
    python: Mapping[str, str]
    """The text of each of the project's own Python files."""
    names_in_python: frozenset[str]
    """The quoted names and patterns in its Python code, if that loads any library itself."""
    shares_symbols: bool
    """Whether its Python code may load a library whose symbols then serve every other."""
    required_libraries: Sequence[str] = ()
    """The file names of those in other distributions, which were checked when it was built."""
    system_libraries: Sequence[str] = ()
    """Patterns for those that it needs of the system on purpose."""

    def expects_of_the_system(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.system_libraries)

    @property
    def damaged_libraries(self) -> list[str]:
        """Other damaged members may be a test's data, and keep no library from loading."""
        return [message for member, message in self.damaged.items() if is_library(member)]

    def python_may_load(self, file_name: str) -> bool:
        stem = file_name.partition(".")[0]
        if not self.names_in_python.isdisjoint({file_name, stem, stem.removeprefix("lib")}):
            return True
        return any(fnmatchcase(file_name, name) for name in self.names_in_python if "*" in name)

    @cached_property
    def loads(self) -> dict[str, Load]:
        """What loading each library brings in from the wheel, by member."""
        by_location = {item.location: item for item in self.all}

        def find(need: Need) -> Binary | None:
            return need.loaded or next(filter(None, map(by_location.get, need.places)), None)

        return {item.member: follow(item, find) for item in self.all if not item.is_program}

    def unmet_needs(self) -> list[Need]:
        # Once a library is in the process, it answers to its soname wherever it lies.
        preloaded = {
            item.soname
            for first, load in self.loads.items()
            if first in self.declared or self.python_may_load(os.path.basename(first))
            for item in load.binaries
        }
        # A library may rely on the run path of one that loads it, so the largest load counts.
        unmet, reached = dict[tuple[str, str], Need](), set[str]()
        for first, load in sorted(self.loads.items(), key=lambda item: -len(item[1].binaries)):
            if first not in reached or first in self.declared:
                reached |= {item.member for item in load.binaries}
                unmet |= {(n.by.member, n.name): n for n in load.unmet if n.name not in preloaded}
        return [unmet[key] for key in sorted(unmet)]


def read(
    files: Mapping[str, Path | bytes],
    requirements: Sequence[Requirement],
    declared: Sequence[str],
    *,
    for_windows: bool,
) -> WheelBinaries:
    binaries, damaged, python = [], {}, {}
    for member, source in files.items():
        if member.endswith(".py") and not os.path.basename(member).startswith("_opforge"):
            python[member] = _text(source)
        if isinstance(source, Path):
            try:
                if found := binary.read(source, with_windows=for_windows or member in declared):
                    binaries.append(found._replace(member=member, location=_installed(member)))
            except DamagedBinaryError as problem:
                damaged[member] = f"{member} is a damaged binary: {problem}"
    names, texts = set(), python.values()
    for text in texts if any(map(_LOADS_A_LIBRARY.search, texts)) else ():
        quoted = set(_QUOTED_NAME.findall(_FORMATTED.sub("*", text)))
        names |= {name for name in quoted if "*" not in name or ".so" in name or "lib" in name}
        names |= {"*.so*"} if ".so" in quoted and _LISTS_A_FOLDER.search(text) else set()
    shares = any(map(_SHARES_SYMBOLS.search, texts))
    return WheelBinaries(
        binaries, damaged, requirements, declared, python, frozenset(names), shares
    )


def _installed(member: str) -> str:
    """Where an installer puts this member."""
    if match := re.fullmatch(r"[^/]+\.data/([^/]+)/(.+)", member):
        return f"{_SCHEMES.get(match[1], SITE_PACKAGES)}/{match[2]}"
    return f"{SITE_PACKAGES}/{member}"


def _text(source: Path | bytes) -> str:
    if isinstance(source, bytes):
        return source.decode(errors="replace")
    with open(source, "rb") as file:
        return file.read(MAX_METADATA_BYTES).decode(errors="replace")
