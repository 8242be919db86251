"""The file in a released sdist that says where the wheels built from it are published."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from opforge.base import files
from opforge.package.contents import Contents
from opforge.project.globs import walk

_FILE_NAME = ".opforge-release.json"
_FORMAT = 1
_LEFT_BY_BUILDS = ("build", "dist")


class WheelSource(NamedTuple):
    address: str
    """That of the published output folder, with no slash at its end."""
    accelerators: list[str]
    """The names of those that the project has code for, whether or not it released a wheel."""


class ReleaseNote(NamedTuple):
    stem: str
    """The sdist's file name, less its suffix."""
    source: WheelSource


def as_member(stem: str, source: WheelSource, members: Contents) -> Contents:
    state = {"stem": stem, "source": source, "digest": _digest(members)}
    return {_FILE_NAME: json.dumps({"version": _FORMAT, "state": state}).encode()}


def read(root: Path) -> ReleaseNote | None:
    """The note of a released sdist. None once a file is patched, as no wheel has the patch."""
    state = files.load_state(root / _FILE_NAME, _FORMAT)
    if not state or state["digest"] != _digest({name: root / name for name in walk(root)}):
        return None
    return ReleaseNote(state["stem"], WheelSource(*state["source"]))


def _digest(members: Mapping[str, Path | bytes]) -> str:
    whole = hashlib.sha256()
    for name, source in sorted(members.items()):
        parts = name.split("/")
        is_aside = any(part.startswith(".") or part.endswith(".egg-info") for part in parts)
        if not is_aside and parts[0] not in _LEFT_BY_BUILDS:
            whole.update(ascii(name).encode() + hashlib.sha256(files.content(source)).digest())
    return whole.hexdigest()
