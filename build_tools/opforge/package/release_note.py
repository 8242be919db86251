"""The file in a released sdist that vouches for the wheels built from it, and says where they are.

The wheels come first, so only the copy of the sdist for PyPI has it.
"""

import hashlib
import io
import json
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from opforge.base import files
from opforge.package.sdist import new_archive
from opforge.project.globs import walk

_FILE_NAME = ".opforge-release.json"
_FORMAT = 2
_WITHOUT_WHEELS = 1
_LEFT_BY_BUILDS = ("build", "dist")


class NotedWheel(TypedDict):
    file: str
    sha256: str
    build: dict[str, Any]
    """Its `BuildRecord`."""
    options: dict[str, str]
    """The `digests` of the flags with text that its variant or the release's environment set."""


class WheelSource(NamedTuple):
    address: str
    """That of the published output folder, with no slash at its end."""
    accelerators: Sequence[str]
    """The names of those that the project has code for, whether or not it released a wheel."""
    variables: Sequence[str] = ()
    """Those that setup.py was seen to read."""
    wheels: Sequence[NotedWheel] | None = None
    """None in a note of format 1, which leaves them to the site's manifest."""


class ReleaseNote(NamedTuple):
    stem: str
    """The sdist's file name, less its suffix."""
    source: WheelSource


def digests(options: Mapping[str, str]) -> dict[str, str]:
    """A note is public, and a value may hold a secret."""
    return {
        name: hashlib.sha256(ascii(text).encode()).hexdigest() for name, text in options.items()
    }


def read(root: Path) -> ReleaseNote | None:
    """The note of a released sdist. None once a file is patched, as no wheel has the patch."""
    file = root / _FILE_NAME
    state = files.load_state(file, _FORMAT) or files.load_state(file, _WITHOUT_WHEELS)
    if not state or state["digest"] != _digest({name: root / name for name in walk(root)}):
        return None
    return ReleaseNote(state["stem"], WheelSource(*state["source"]))


def source_in(sdist: Path) -> WheelSource | None:
    """What the note in this archive says, if it lists wheels."""
    if not (sdist.name.endswith(".tar.gz") and sdist.exists() and tarfile.is_tarfile(sdist)):
        return None
    note = next((data for entry, data in _entries(sdist) if _name(entry) == _FILE_NAME), None)
    source = WheelSource(*json.loads(note)["state"]["source"]) if note else None
    return source if source and source.wheels else None


def add(sdist: Path, source: WheelSource, out: Path) -> None:
    """Copies the sdist to `out` with a note. The wheels that `out` vouches for stay in it."""
    stem, earlier = sdist.name.removesuffix(".tar.gz"), source_in(out)
    known = [wheel for item in (earlier, source) if item for wheel in item.wheels or ()]
    wheels = {wheel["file"]: wheel for wheel in known}
    source = source._replace(wheels=[wheels[name] for name in sorted(wheels)])
    entries = [(entry, data) for entry, data in _entries(sdist) if _name(entry) != _FILE_NAME]
    digest = _digest({_name(entry): data for entry, data in entries})
    state = {"stem": stem, "source": source, "digest": digest}
    note = json.dumps({"version": _FORMAT, "state": state}).encode()
    own = tarfile.TarInfo(f"{stem}/{_FILE_NAME}")
    own.size, own.mtime = len(note), entries[0][0].mtime
    with new_archive(out) as tar:
        for entry, data in [(own, note), *entries]:
            tar.addfile(entry, io.BytesIO(data))


def _entries(sdist: Path) -> Iterable[tuple[tarfile.TarInfo, bytes]]:
    with tarfile.open(sdist) as tar:
        return [(entry, file.read()) for entry in tar if (file := tar.extractfile(entry))]


def _name(entry: tarfile.TarInfo) -> str:
    return entry.name.partition("/")[2]


def _digest(members: Mapping[str, Path | bytes]) -> str:
    whole = hashlib.sha256()
    for name, source in sorted(members.items()):
        parts = name.split("/")
        is_aside = any(part.startswith(".") or part.endswith(".egg-info") for part in parts)
        if not is_aside and parts[0] not in _LEFT_BY_BUILDS:
            whole.update(ascii(name).encode() + hashlib.sha256(files.content(source)).digest())
    return whole.hexdigest()
