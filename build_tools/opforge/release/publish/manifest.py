"""The record of one version: what was built from which commit, and where it was tested."""

import json
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

from opforge.base import files
from opforge.base.context import Environ
from opforge.base.errors import BuildError
from opforge.base.git import Git
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import Accelerator

FORMAT = 1

Coverage = Literal["ran", "loaded only", "not loaded", "not built"]
"""How far a smoke test got with the CPU code, or with an accelerator's."""


class SmokeTest(NamedTuple):
    """One that passed."""

    python: str
    torch: str
    processor: str
    isa: str | None
    cpu: Coverage
    gpus: dict[Accelerator, Coverage]
    """Each is stored under the accelerator's name, beside `cpu`."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SmokeTest":
        return cls(
            python=stored["python"],
            torch=stored["torch"],
            processor=stored["processor"],
            isa=stored["isa"],
            cpu=stored["cpu"],
            gpus={item: stored.get(item.name, "not built") for item in accelerators.ALL},
        )

    def as_json(self) -> dict[str, Any]:
        stored = self._asdict()
        del stored["gpus"]
        return stored | {accelerator.name: state for accelerator, state in self.gpus.items()}


class FileEntry(TypedDict):
    file: str
    sha256: str
    size: int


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


class Manifest(TypedDict):
    format: int
    name: str
    version: str
    sdist: FileEntry
    wheels: list[WheelEntry]


def describe_file(path: Path) -> FileEntry:
    return {"file": path.name, "sha256": files.sha256(path), "size": path.stat().st_size}


def describe_revision(root: Path, out: Path, environ: Environ) -> Revision:
    """Earlier releases in `out` do not count as a change, even if git does not ignore them."""
    git = Git(root, environ)
    top, commit = git.top_level(), git.head()
    if top is None or commit is None:
        return {"commit": None, "modified": False}
    ignored = [f":(exclude,literal){out.relative_to(top)}"] if out.is_relative_to(top) else []
    return {"commit": commit, "modified": Git(top, environ).has_changes(".", *ignored)}


def merged(published: Path, new: Manifest) -> Manifest:
    """`new`, and the wheels that earlier runs published for the same version."""
    if not published.exists():
        return new
    try:
        earlier = json.loads(published.read_bytes())
        if earlier["format"] != FORMAT:
            raise ValueError(f"its format is {earlier['format']}, not {FORMAT}")
        wheels = {(w["index"], w["file"]): w for w in [*earlier["wheels"], *new["wheels"]]}
    except (ValueError, KeyError, TypeError) as problem:
        raise BuildError(
            f"cannot add to {published}: {problem!r}", fix="restore it, or delete it"
        ) from None
    return {**new, "wheels": [wheels[key] for key in sorted(wheels)]}
