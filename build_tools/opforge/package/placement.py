"""Puts built files beside the Python sources, and remembers them so as to take them away again."""

import glob
import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from opforge.base import files
from opforge.base.errors import ConfigError
from opforge.base.log import Logger
from opforge.package.contents import Contents, looks_generated
from opforge.project.model import Project
from opforge.toolchain.platforms import LIBRARY_SUFFIXES

_FORMAT = 1


class _PlacedFile(NamedTuple):
    """Stored as a list in this order. A field is empty where nothing is known."""

    source: str = ""
    """Changes when what the file was copied from does."""
    signature: str = ""
    digest: str = ""


class Placement:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._file = project.state_root / "placed.json"
        # A copy beside the placed files survives `cp -r project/* elsewhere`.
        self._spare = project.in_place(f"{project.package}/_opforge_placed.json")
        state = files.load_state(self._file, _FORMAT) or files.load_state(self._spare, _FORMAT)
        self._entries = {
            name: _PlacedFile._make(row) for name, row in state.items() if self._is_inside(name)
        }
        """By path in the project."""

    @property
    def paths(self) -> set[Path]:
        return {self._project.root / name for name in self._entries}

    def update(self, contents: Contents, log: Logger) -> list[Path]:
        """Make the placed files exactly `contents`. Returns the paths that changed."""
        root = self._project.root
        wanted = {self._project.in_place(member): source for member, source in contents.items()}
        wanted = {path: source for path, source in wanted.items() if source != path}
        names = {path: str(path.relative_to(root)) for path in wanted}
        outdated = {
            path: source
            for path, source in wanted.items()
            if not _is_current(self._entries.get(names[path]), path, source)
        }
        obsolete = sorted(self.paths - wanted.keys())
        if not outdated and not obsolete:
            return []
        digests = {path: _digest(source) for path, source in outdated.items()}
        different = [path for path in outdated if _digest(path) != digests[path]]
        for path in different:
            self._refuse_foreign(path)
        # Noted first, so that a killed run leaves no file that we would not know as ours.
        self._entries |= {names[path]: _PlacedFile() for path in different}
        self._save()
        for path in outdated:
            _remove_partials(path)
        _replace_together({path: outdated[path] for path in different})
        for path, source in outdated.items():
            signature = str(files.signature(path))
            self._entries[names[path]] = _PlacedFile(_mark(source), signature, digests[path])
        self.remove(obsolete, log)
        return [*different, *obsolete]

    def is_removable(self, path: Path) -> bool:
        """A text file that someone has edited or replaced since is theirs now."""
        digest = self._entries[str(path.relative_to(self._project.root))].digest
        return path.suffix in LIBRARY_SUFFIXES or digest == "" or _digest(path) in ("", digest)

    def remove(self, paths: list[Path], log: Logger) -> None:
        root = self._project.root
        for path in paths:
            if self.is_removable(path):
                _remove_with_traces(path, keep={root, *self._project.packages.values()})
            else:
                log.warn(f"{path} is no longer generated, but it was edited, so it stays")
            del self._entries[str(path.relative_to(root))]
        self._save()

    def _save(self) -> None:
        files.save_state(self._file, _FORMAT, self._entries)
        _remove_partials(self._spare)
        if self._entries:
            entries = sorted(self._entries.items())
            digests = {name: _PlacedFile(digest=entry.digest) for name, entry in entries}
            files.save_state(self._spare, _FORMAT, digests)
        else:
            self._spare.unlink(missing_ok=True)

    def _is_inside(self, name: str) -> bool:
        root = self._project.root
        return f"{os.path.realpath((root / name).parent)}/".startswith(f"{root}/")

    def _refuse_foreign(self, path: Path) -> None:
        if not os.path.lexists(path) or path in self.paths or looks_generated(path):
            return
        raise ConfigError(
            f"the build would overwrite {path}, which opforge did not put there",
            fix="rename or delete that file",
        )


def _is_current(entry: _PlacedFile | None, path: Path, source: Path | bytes) -> bool:
    if entry is None:
        return False
    return entry.source == _mark(source) and entry.signature == files.signature(path)


def _mark(source: Path | bytes) -> str:
    return _digest(source) if isinstance(source, bytes) else f"{source}:{files.signature(source)}"


def _digest(source: Path | bytes) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    return files.sha256(source) if source.is_file() else ""


def _replace_together(sources: dict[Path, Path | bytes]) -> None:
    """Write all, then rename all: a full disk changes nothing, and a loaded library stays whole."""
    partials = {path: files.partial_path(path) for path in sources}
    try:
        for path, source in sources.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(source, bytes):
                partials[path].write_bytes(source)
            else:
                shutil.copyfile(source, partials[path])
        for path, partial in partials.items():
            os.replace(partial, path)
            _remove_bytecode(path)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def _remove_partials(path: Path) -> None:
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*{files.PARTIAL_SUFFIX}"):
        partial.unlink()


def _remove_bytecode(path: Path) -> None:
    """Python takes bytecode for current if the source has the same size and second."""
    if path.suffix == ".py":
        for bytecode in (path.parent / "__pycache__").glob(f"{glob.escape(path.stem)}.*.pyc"):
            bytecode.unlink(missing_ok=True)


def _remove_with_traces(path: Path, keep: set[Path]) -> None:
    path.unlink(missing_ok=True)
    _remove_partials(path)
    _remove_bytecode(path)
    with suppress(OSError):
        (path.parent / "__pycache__").rmdir()
    with suppress(OSError):  # the first folder that is not empty ends it
        for folder in path.parents:
            if folder in keep:
                break
            folder.rmdir()
