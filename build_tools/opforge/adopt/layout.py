"""Finds the `packages`, `include` and `exclude` that ship the files that setuptools would."""

import fnmatch
import glob
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from opforge.adopt.observe import Observation
from opforge.config.globs import walk
from opforge.package.contents import BUILT_FILES

_SHIPPED_ON_REQUEST = (*BUILT_FILES, "*/.*")
_READ_BY_COMPILERS = re.compile(r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inc|inl)")


@dataclass
class Layout:
    packages: list[str] = field(default_factory=list)
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    """The links to make: a package's name, to a folder that `package_dir` gave that name."""
    new_files: dict[str, bytes] = field(default_factory=dict)


def find(root: Path, seen: Observation, libraries: Collection[str], notes: list[str]) -> Layout:
    shipped = _shipped(root, seen, libraries)
    layout = Layout(new_files=_generated(root, seen.written, shipped.values(), notes))
    places = _places(shipped)
    owners = {name.partition(".")[0] for name in libraries if "." in name}
    for package in owners - places.keys():
        places[package] = package
        if not (root / package).is_dir():
            layout.new_files[f"{package}/__init__.py"] = b""
    present: dict[str, str] = {}
    # The first package gets the loader, so one with a library leads.
    for top, place in sorted(places.items(), key=lambda item: (item[0] not in owners, item[0])):
        if Path(place).name != top:
            layout.links[top] = place
        layout.packages.append(top if top in layout.links else place)
        paths = [f"{place}/{name}" for name in walk(root / place, hidden=True)]
        paths += [path for path in layout.new_files if path.startswith(f"{place}/")]
        present |= {top + path.removeprefix(place): path for path in paths}
        present |= {top: place} if top.endswith(".py") else {}
    if lost := sorted(member for member, path in shipped.items() if present.get(member) != path):
        notes.append(f"files that the wheel will lack: {', '.join(lost)}")
    special = {member for member in present if _matches(member, _SHIPPED_ON_REQUEST)}
    layout.include = sorted(map(glob.escape, special & shipped.keys()))
    wanted = shipped.keys() | {f"{package}/__init__.py" for package in owners}
    layout.exclude = _patterns(sorted(present.keys() - wanted - special), wanted)
    return layout


def _shipped(root: Path, seen: Observation, libraries: Collection[str]) -> dict[str, str]:
    """Paths in the wheel, to paths in the project; less what an earlier build left behind."""
    first, *later = seen.runs
    modules = {m: path for run in later for m, path in run.files.items() if m.endswith(".py")}
    left_behind = ["*.pyc", *(f"{name.replace('.', '/')}.*so" for name in libraries)]
    return {
        member: os.path.relpath(root / path, root)
        for member, path in (modules | first.files).items()
        if not _matches(member, left_behind)
    }


def _places(shipped: dict[str, str]) -> dict[str, str]:
    """Each top-level package or module, to where it lies in the project."""
    places: dict[str, str] = {}
    for member, source in sorted(shipped.items(), key=lambda item: item[0].count("/")):
        top, slash, inside = member.partition("/")
        place = source.removesuffix(f"/{inside}") if slash else source
        if not place.startswith("../") and (place != source or Path(source).name == member):
            places.setdefault(top, place)
    return places


def _generated(
    root: Path, written: dict[str, bytes], shipped: Collection[str], notes: list[str]
) -> dict[str, bytes]:
    """What setup.py writes, such as a version.py, is written once and is a source from then on."""
    new = {}
    for name, content in written.items():
        if name not in shipped and not _READ_BY_COMPILERS.fullmatch(name):
            continue
        if os.path.lexists(root / name):
            notes.append(f"the code that rewrites {name}: that file now stays as it is")
        else:
            new[name] = content
            notes.append(f"the code that generates {name}: it is written once; commit it")
    return new


def _patterns(unwanted: list[str], wanted: Collection[str]) -> list[str]:
    """For each file the widest pattern that takes nothing wanted: a folder, a suffix or itself."""
    patterns: list[str] = []
    for member in unwanted:
        if not _matches(member, patterns):
            path = Path(member)
            wide = [f"{glob.escape(str(folder))}/*" for folder in reversed(path.parents[:-2])]
            wide += [f"*{glob.escape(path.suffix)}"] if path.suffix else []
            harmless = (pattern for pattern in wide if not fnmatch.filter(wanted, pattern))
            patterns.append(next(harmless, glob.escape(member)))
    return sorted(patterns)


def _matches(member: str, patterns: Collection[str]) -> bool:
    return any(fnmatch.fnmatch(member, pattern) for pattern in patterns)
