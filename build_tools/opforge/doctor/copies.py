"""Which copy of a package an import gets, and which libraries and records belong to it."""

import csv
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from opforge import binary
from opforge.binary.model import Binary
from opforge.doctor.interpreter import Interpreter, PythonInfo
from opforge.package import record
from opforge.project.prebuilt import is_library
from opforge.runtime.installation import Installation


class PackageCopy(NamedTuple):
    module: str
    location: Path
    python: Interpreter
    """It finds this copy."""
    install: Installation
    libraries: list[Path]
    """Those that it should have, whether or not they exist."""
    binaries: list[Binary]
    """Those of them that can be read."""

    @property
    def needed(self) -> set[str]:
        return {name for item in self.binaries for name in item.needed}

    @property
    def root(self) -> Path:
        """The folder on Python's path that holds it."""
        return _root(self.module, self.location)

    @property
    def is_plain_folder(self) -> bool:
        """Whether it is just a folder of that name, which Python imports as an empty package."""
        has_init = not self.location.is_dir() or any(self.location.glob("__init__.*"))
        return not (has_init or self.install.record or self.root.name.endswith("-packages"))

    def name_of(self, library: str | Path) -> str:
        return str(library).removeprefix(f"{self.root.resolve()}/")


def find(name: str, python: Interpreter, seen: PythonInfo) -> PackageCopy | None:
    """Finds a module, or else a distribution, of this name. `seen` is the search for the module."""
    module = name
    if seen.location is None:
        distributions = metadata.distributions(name=name, path=seen.search_path)
        for module in (module for item in distributions for module in _modules_of(item)):
            if (seen := python.locate(module)).location:
                break
    return _describe(module, seen.location, python, seen) if seen.location else None


def hidden_by(copy: PackageCopy) -> PackageCopy | None:
    """The installed copy that an import would get, but for this one."""
    if copy.root.name.endswith("-packages"):
        return None
    python = copy.python._replace(without=str(copy.root.resolve()))
    other = find(copy.module, python, python.locate(copy.module))
    return other if other and other.location.resolve() != copy.location.resolve() else None


def installed_names(search_path: Sequence[str]) -> set[str]:
    found = metadata.distributions(path=[*search_path])
    return {name for item in found if (name := _name_of(item))}


def _describe(module: str, location: Path, python: Interpreter, seen: PythonInfo) -> PackageCopy:
    root = _root(module, location)
    inside = str(location.relative_to(root))
    owner = _owner(inside, root, seen.search_path)
    listed = [root / file for file in _files_of(owner)] if owner else []
    # A namespace package keeps its record, and many packages keep a module, beside their folder.
    records = [
        (location / f"_opforge{seen.module_suffix}").with_suffix(".json"),
        location / record.FILE_NAME,
        *(path for path in listed if path.name == record.FILE_NAME),
    ]
    built = next(filter(None, map(_read_record, records)), {})
    files = [*listed, *_files_below(location)]
    files += [root / library["file"] for library in built.get("libraries", ())]
    libraries = sorted({path.resolve() for path in files if is_library(path.name)})
    name = built.get("name") or (owner and _name_of(owner)) or module.partition(".")[0]
    folder = location if location.is_dir() else location.parent
    install = python.installation(name, folder, built, seen)
    binaries = [*filter(None, map(binary.read_if_sound, libraries))]
    return PackageCopy(module, location, python, install, libraries, binaries)


def _root(module: str, location: Path) -> Path:
    """The folder on the path. Below a namespace package, it is several levels up."""
    top = module.partition(".")[0]
    depth = module.count(".")
    named = (path for path in (location, *location.parents[:depth]) if path.name == top)
    return next(named, location).parent


def _owner(inside: str, root: Path, search_path: Sequence[str]) -> metadata.Distribution | None:
    for item in metadata.distributions(path=[str(root)]):
        if any(f"{file}/".startswith(f"{inside}/") for file in _files_of(item)):
            return item
    everywhere = metadata.distributions(path=[*search_path])  # an editable install lists no module
    top = inside.partition("/")[0].partition(".")[0]
    return next((item for item in everywhere if _is_link(item) and top in _tops(item)), None)


def _is_link(item: metadata.Distribution) -> bool:
    return '"editable":true' in (item.read_text("direct_url.json") or "").replace(" ", "")


def _tops(item: metadata.Distribution) -> list[str]:
    return (item.read_text("top_level.txt") or "").split()


def _files_of(item: metadata.Distribution) -> list[str]:
    """Reads its RECORD, since `Distribution.files` leaves out the files that are missing."""
    rows = csv.reader((item.read_text("RECORD") or "").splitlines())
    return [row[0] for row in rows if row and not row[0].startswith("..")]


def _modules_of(item: metadata.Distribution) -> Iterable[str]:
    """Lists its modules, the likeliest first: public, near the top, and named like it."""
    files = _files_of(item)
    packages = [os.path.dirname(f).replace("/", ".") for f in files if f.endswith("/__init__.py")]
    alone = [f.partition(".")[0] for f in files if "/" not in f and f.endswith((".py", ".so"))]
    own = _name_of(item).lower().replace("-", "_")
    names = {*packages, *alone} if files and not _is_link(item) else {*_tops(item), own}
    return sorted(names, key=lambda n: (n.startswith("_"), n.count("."), n.lower() != own, n))


def _name_of(item: metadata.Distribution) -> str:
    """Empty for what an interrupted install left."""
    has_metadata = item.read_text("METADATA") or item.read_text("PKG-INFO")
    return str(item.metadata["Name"]) if has_metadata else ""


def _files_below(location: Path) -> Iterator[Path]:
    yield location
    for folder, _, names in os.walk(location):
        yield from (Path(folder, name) for name in names)


def _read_record(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        return record.BuildRecord.from_json(json.loads(file.read_bytes())).as_json()
    return {}
