"""An unpacked wheel, with all that the checks ask about it."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from opforge.package import wheel_reader as archive
from opforge.package.wheel_reader import Archive, malformed
from opforge.verify.audit import binaries
from opforge.verify.audit.binaries import Binary


@dataclass(frozen=True)
class Declared:
    """What opforge recorded in the wheel when it built it."""

    stable: bool
    min_torch: Version | None
    files: tuple[str, ...]
    cuda_archs: tuple[str, ...]


@dataclass(frozen=True)
class Wheel:
    archive: Archive
    folder: Path
    binaries: tuple[Binary, ...]
    torch: SpecifierSet | None
    """The versions of torch that installers will put beside it, if it asks for torch at all."""
    declared: Declared | None


@contextmanager
def unpacked(path: Path) -> Iterator[Wheel]:
    with archive.opened(path) as source, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source.unpack(folder)
        found = tuple(_binaries(source, folder))
        yield Wheel(source, folder, found, _torch_requirement(source), _declared(source))


def _binaries(source: Archive, folder: Path) -> Iterator[Binary]:
    for member in source.members:
        try:
            binary = binaries.read(folder, member)
        except Exception as problem:  # on a damaged file, pyelftools raises errors of every kind
            raise malformed(source.path, f"{member} is a damaged binary: {problem}") from None
        if binary:
            yield binary


def _torch_requirement(source: Archive) -> SpecifierSet | None:
    try:
        required = [Requirement(r) for r in source.headers("METADATA").get_all("Requires-Dist", [])]
    except InvalidRequirement as problem:
        raise malformed(source.path, f"its METADATA has a bad requirement: {problem}") from None
    on_torch = [r for r in required if r.name.lower() == "torch" and "extra" not in str(r.marker)]
    return SpecifierSet(",".join(str(r.specifier) for r in on_torch)) if on_torch else None


def _declared(source: Archive) -> Declared | None:
    member = source.build_record
    if member is None:
        return None
    try:
        record = json.loads(source.read(member))
        return Declared(
            stable=record["abi"] == "stable",
            min_torch=Version(record["min_torch"]) if record["min_torch"] else None,
            files=tuple(map(str, record["files"])),
            cuda_archs=tuple(map(str, record["cuda_archs"])),
        )
    except (ValueError, KeyError, TypeError, RecursionError) as problem:
        raise malformed(source.path, f"{member} cannot be read: {problem!r}") from None
