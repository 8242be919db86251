"""The record of one version: what was built from which commit, and where it was tested."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from opforge.base import files
from opforge.base.context import Environ
from opforge.base.errors import BuildError
from opforge.base.git import Git
from opforge.package.record import BuildRecord
from opforge.release.settings import RECORDS_FOLDER
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import Accelerator
from opforge.verify import Coverage

if TYPE_CHECKING:
    from typing_extensions import NotRequired

FORMAT = 1
FILE_NAME = "manifest.json"
DAMAGE = (ValueError, KeyError, TypeError, AttributeError)


class SmokeTest(NamedTuple):
    """A smoke test that passed."""

    python: str
    torch: str
    processor: str
    isa: str | None
    cpu: Coverage
    gpus: dict[Accelerator, Coverage]
    """Each is stored under the accelerator's name, beside `cpu`."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SmokeTest":
        tested = (a for a in accelerators.ALL if a is accelerators.USUAL or a.name in stored)
        gpus = {item: stored.get(item.name, "not built") for item in tested}
        return cls(gpus=gpus, **{name: stored[name] for name in cls._fields if name != "gpus"})

    def as_json(self) -> dict[str, Any]:
        stored = self._asdict()
        del stored["gpus"]
        return stored | {accelerator.name: state for accelerator, state in self.gpus.items()}


class FileEntry(TypedDict):
    file: str
    sha256: str
    size: int
    url: "NotRequired[str]"
    """Where it lies, if that is not beside its index."""


class Revision(TypedDict):
    commit: str | None
    modified: bool


class WheelEntry(FileEntry, Revision):
    variant: str
    index: str
    builder: str
    build: dict[str, Any]
    """The wheel's `BuildRecord`, less its list of files."""
    audit: list[str]
    smoke: list[dict[str, Any]]
    """Each is a `SmokeTest`."""
    requires_python: "NotRequired[str]"
    libraries: "NotRequired[dict[str, dict[str, int]]]"
    """The bytes that each takes in the wheel: under "all", and under each GPU architecture."""


class Manifest(TypedDict):
    format: int
    name: str
    version: str
    sdist: FileEntry
    wheels: list[WheelEntry]
    tag: "NotRequired[str]"
    """That of the GitHub release which is to hold its files."""
    address: "NotRequired[str]"
    """Where the project publishes its output folder."""
    pypi: "NotRequired[list[FileEntry]]"
    """The files to upload there."""


def describe_file(path: Path) -> FileEntry:
    return {"file": path.name, "sha256": files.sha256(path), "size": path.stat().st_size}


def describe_revision(root: Path, out: Path, environ: Environ) -> Revision:
    """The commit, and whether files differ from it. Earlier releases in `out` do not count."""
    git = Git(root, environ)
    top, commit = git.top_level(), git.commit_of("HEAD")
    if top is None or commit is None:
        return {"commit": None, "modified": False}
    ignored = [f":(exclude,literal){out.relative_to(top)}"] if out.is_relative_to(top) else []
    return {"commit": commit, "modified": Git(top, environ).has_changes(".", *ignored)}


def folder_of(sdist_name: str) -> Path:
    """Where a version's sdist, manifest and report lie, relative to the output folder."""
    return Path(RECORDS_FOLDER, sdist_name.removesuffix(".tar.gz"))


def stored_in(root: Path) -> list[Path]:
    return sorted(root.glob(f"{RECORDS_FOLDER}/*/{FILE_NAME}"))


def read(path: Path) -> Manifest:
    try:
        return parse(path.read_bytes())
    except DAMAGE as problem:
        raise BuildError(
            f"cannot read {path}: {problem!r}", fix="restore it, or delete it"
        ) from None


def parse(content: bytes) -> Manifest:
    """Parses and checks a manifest. Damage raises one of `DAMAGE`."""
    stored: Manifest = json.loads(content)
    if stored["format"] != FORMAT:
        raise ValueError(f"its format is {stored['format']}, not {FORMAT}")
    Version(stored["version"])
    for wheel in stored["wheels"]:
        parse_wheel_filename(wheel["file"])
        BuildRecord.from_json(wheel["build"])
    parts = [stored["name"], *(wheel["index"] for wheel in stored["wheels"])]
    parts += [
        item["file"] for item in (stored["sdist"], *stored["wheels"], *stored.get("pypi", ()))
    ]
    if odd := [part for part in parts if "/" in part or part.startswith(".")]:
        raise ValueError(f"{odd[0]} is not the plain name of a file")
    return stored


def merged(published: Path, new: Manifest) -> Manifest:
    """`new`, and the files that earlier runs published for the same version."""
    if not published.exists():
        return new
    earlier = read(published)
    wheels = {(w["index"], w["file"]): w for w in [*earlier["wheels"], *new["wheels"]]}
    both: Manifest = {**earlier, **new, "wheels": [wheels[key] for key in sorted(wheels)]}
    if uploads := {item["file"]: item for item in [*earlier.get("pypi", ()), *new.get("pypi", ())]}:
        both["pypi"] = [uploads[name] for name in sorted(uploads)]
    return both
