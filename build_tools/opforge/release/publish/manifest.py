"""The record of one version: what was built from which commit, and where it was tested."""

import json
from pathlib import Path
from typing import Any, Literal, TypedDict

from opforge.base import files, git, process
from opforge.base.errors import BuildError

FORMAT = 1

Outcome = Literal["ran", "loaded only", "not loaded", "not built"]


class Trial(TypedDict):
    """One smoke test that passed."""

    python: str
    torch: str
    processor: str
    isa: str | None
    cpu: Outcome
    cuda: Outcome


class File(TypedDict):
    file: str
    sha256: str
    size: int


class Source(TypedDict):
    commit: str | None
    modified: bool


class Wheel(File, Source):
    variant: str
    index: str
    builder: str
    build: dict[str, Any]
    """The wheel's own `_opforge.json`, with its flags, toolchain and CUDA architectures."""
    audit: list[str]
    smoke: list[Trial]


class Manifest(TypedDict):
    format: int
    name: str
    version: str
    sdist: File
    wheels: list[Wheel]


def describe_file(path: Path) -> File:
    return {"file": path.name, "sha256": files.sha256(path), "size": path.stat().st_size}


def describe_source(root: Path, out: Path) -> Source:
    """Earlier releases in `out` do not count as a change, even if git does not ignore them."""
    top = git.top_level(root)
    head = process.attempt(["git", "rev-parse", "HEAD"], cwd=root) if top else None
    if top is None or head is None or head.returncode != 0:
        return {"commit": None, "modified": False}
    paths = [f":(exclude,literal){out.relative_to(top)}"] if out.is_relative_to(top) else []
    status = ["git", "--no-optional-locks", "status", "--porcelain", "--", ".", *paths]
    return {
        "commit": head.stdout.strip(),
        "modified": bool(process.attempt(status, cwd=top).stdout),
    }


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
