"""Finds the `packages`, `include` and `exclude` that ship the files that setuptools would."""

import fnmatch
import glob
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from opforge.adopt.observation import Observation
from opforge.base.errors import ConfigError
from opforge.base.log import some
from opforge.package.contents import BUILT_FILES
from opforge.project.globs import walk
from opforge.project.model import underscored

_SHIPPED_ON_REQUEST = (*BUILT_FILES, "*/.*")
_READ_BY_COMPILERS = re.compile(r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inc|inl)")


@dataclass
class Layout:
    packages: list[str] = field(default_factory=list)
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    """The links to make: where a package belongs, to the folder that `package_dir` names for it."""
    new_files: dict[str, bytes] = field(default_factory=dict)


def find(
    root: Path,
    seen: Observation,
    libraries: Collection[str],
    notes: list[str],
    version_files: Collection[str],
) -> Layout:
    """Each build writes `version_files` anew, and ships them."""
    shipped = {m: p for m, p in _shipped(seen, libraries).items() if p not in version_files}
    written = {name: data for name, data in seen.written.items() if name not in version_files}
    layout = Layout(new_files=_generated(root, written, set(shipped.values()), notes))
    places = {top: place for top, place in _places(shipped).items() if _can_import(top)}
    owners = {name.partition(".")[0] for name in libraries if "." in name}
    for package in sorted(owners - places.keys()):
        places[package] = package
        if not (root / package).is_dir():
            layout.new_files[f"{package}/__init__.py"] = b""
        # Such a project is used in place, and its __init__.py needs the modules beside it.
        modules = [f"{package}/{name}" for name in walk(root / package) if name.endswith(".py")]
        shipped |= {path: path for path in modules}
    own = underscored(seen.runs[0].metadata.get("name", ""))
    present: dict[str, str] = {}
    # The first package gets the loader, so one with a library or the project's name leads.
    for top in sorted(places, key=lambda top: (top not in owners, top.lower() != own, top)):
        place = places[top]
        if Path(place).name != top:
            if os.path.lexists(root / top) and (root / top).resolve() != (root / place).resolve():
                raise ConfigError(
                    f"package_dir installs {place} as {top}, but {root / top} is something else",
                    fix=f"give the folder its package's name: move it to src/{top}",
                )
            layout.links[top] = place
        layout.packages.append(top if top in layout.links else place)
        present |= _files(root, top, place, layout.new_files)
    for member, source in sorted(shipped.items(), key=lambda item: item[0].count("/")):
        if member not in present and (graft := _graft(root, places, member, source)):
            link, folder, target = graft
            layout.links[link] = os.path.relpath(f"/{target}", f"/{os.path.dirname(link)}")
            present |= _files(root, folder, target, layout.new_files)
    if lost := sorted(member for member, path in shipped.items() if present.get(member) != path):
        notes.append(f"files that the wheel will lack: {some(lost)}")
    present = {member: path for member, path in present.items() if path not in version_files}
    special = {member for member in present if _matches(member, _SHIPPED_ON_REQUEST)}
    layout.include = sorted(map(glob.escape, special & shipped.keys()))
    wanted = shipped.keys() | {f"{package}/__init__.py" for package in owners}
    layout.exclude = _patterns(sorted(present.keys() - wanted - special), wanted)
    return layout


def _can_import(top: str) -> bool:
    return top.endswith(".py") or (top.isidentifier() and top.isascii())


def _files(root: Path, member: str, place: str, new_files: Collection[str]) -> dict[str, str]:
    """What a wheel gets as `member`, or below it, from this place in the project."""
    if member.endswith(".py"):
        return {member: place}
    paths = [f"{place}/{name}" for name in walk(root / place, hidden=True)]
    paths += [path for path in new_files if path.startswith(f"{place}/")]
    return {member + path.removeprefix(place): path for path in paths}


def _graft(
    root: Path, places: dict[str, str], member: str, source: str
) -> tuple[str, str, str] | None:
    """For a file from outside its package: the link to make, its path in the wheel, its target."""
    top, *inside = member.split("/")
    for depth in range(1, len(inside)) if top in places else ():
        link, rest = "/".join([places[top], *inside[:depth]]), "/".join(inside[depth:])
        if not os.path.lexists(root / link):
            target = source.removesuffix(f"/{rest}")
            fits = target != source and not target.startswith("../")
            return (link, "/".join([top, *inside[:depth]]), target) if fits else None
    return None


def _shipped(seen: Observation, libraries: Collection[str]) -> dict[str, str]:
    """Paths in the wheel, to paths in the project; less what an earlier build left behind."""
    first, *later = seen.runs
    modules = {m: path for run in later for m, path in run.files.items() if m.endswith(".py")}
    left_behind = ["*.pyc", *(f"{name.replace('.', '/')}.*so" for name in libraries)]
    return {m: path for m, path in (modules | first.files).items() if not _matches(m, left_behind)}


def _places(shipped: dict[str, str]) -> dict[str, str]:
    """Each top-level package or module, to where it lies in the project."""
    places: dict[str, str] = {}
    for member, source in sorted(shipped.items(), key=lambda item: item[0].count("/")):
        top, slash, inside = member.partition("/")
        if inside == source and top not in places:
            raise ConfigError(
                f"package_dir makes the project's own folder the package {top}",
                fix=f"move its Python files into {top}/, and take it out of package_dir",
            )
        place = source.removesuffix(f"/{inside}") if slash else source
        if not place.startswith("../") and (place != source or Path(source).name == member):
            places.setdefault(top, place)
    return places


def _generated(
    root: Path, written: dict[str, bytes], shipped: Collection[str], notes: list[str]
) -> dict[str, bytes]:
    """What setup.py writes, such as a version.py, is written once and is a source from then on."""
    needed = [name for name in written if name in shipped or _READ_BY_COMPILERS.fullmatch(name)]
    new = {name: written[name] for name in needed if not os.path.lexists(root / name)}
    if rewritten := [name for name in needed if name not in new]:
        notes.append(f"the code that rewrites {some(rewritten)}: what is there now stays")
    if new:
        notes.append(f"the code that generates {some(list(new))}: written once, for you to commit")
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
