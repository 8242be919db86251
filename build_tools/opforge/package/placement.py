"""Puts built files beside the Python sources, and remembers them so as to take them away again."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from opforge.base import files, ownership
from opforge.base.context import Environ
from opforge.base.log import Logger
from opforge.base.ownership import Claim, Remover
from opforge.package import contents, record
from opforge.package.contents import Contents
from opforge.project.model import Project
from opforge.toolchain.platforms import LIBRARY_SUFFIXES

_FORMAT = 2
_SPARE = "_opforge_placed.json"
_UNFINISHED = "_opforge_unfinished"
_ADOPTED = "the project's own build"

_Sources = dict[Path, Path | bytes]


class _PlacedFile(NamedTuple):
    """Stored as a list in this order. A field is empty where nothing is known."""

    source: str = ""
    """Changes when what the file was copied from does."""
    signature: str = ""
    digest: str = ""
    earlier_digest: str = ""
    """Set while the file is being replaced. Format 1 lacks this field and the next."""
    was_found: bool = False
    """The user had an equal file there already, so opforge did not write this one."""


class Placement:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._file = project.state_root / "placed.json"
        # A copy beside the placed files survives `cp -r project/* elsewhere`.
        # It is in build/ where opforge keeps out of the packages, and survives a move there.
        beside, apart = project.in_place(f"{project.package}/{_SPARE}"), project.root / "build"
        self._spare = apart / _SPARE if project.stand_in else beside
        self._unfinished = beside.with_name(_UNFINISHED)
        self._real_folder = cache(os.path.realpath)
        spares = [self._spare, beside, *(f / _SPARE for f in (apart, *project.packages.values()))]
        state = next(filter(None, map(_load, [self._file, *spares])), {})
        entries = {project.root / name: entry for name, entry in state.items()}
        self._entries = {path: entry for path, entry in entries.items() if self._is_inside(path)}
        # The generated files may have been in another package before.
        earlier = [p.with_name(_SPARE) for p in self._entries if p.name == record.FILE_NAME]
        self._spares = list(dict.fromkeys([*spares, *earlier]))

    @cached_property
    def paths(self) -> set[Path]:
        """The placed files, less those that the user has made their own since."""
        ours = {
            path
            for path in self._entries
            if ownership.is_ours(path, self._claim(path)) or not os.path.lexists(path)
        }
        return ours - self._taken_over(ours)

    def paths_not_to_pack(self, read: Iterable[str], environ: Environ) -> set[Path]:
        """`paths`, less the copies that a rebuild which reads these files would leave the user."""
        project = self._project
        remover = Remover(project.root, environ, (project.root / name for name in read))
        copied = {project.in_place(m) for m, s in contents.copies(project) if s not in self.paths}
        orphans = (path for path in self.paths - copied if not _is_built(path))
        return self.paths - {path for path in orphans if remover.reason_to_keep(path)}

    @property
    def records(self) -> list[Path]:
        return [path for path in self._spares if ownership.is_ours(path)]

    def update(
        self, members: Contents, spared: Collection[Path], remover: Remover, log: Logger
    ) -> list[Path]:
        """Make the placed files exactly `members` and `spared`. Returns the paths that changed."""
        wanted = {self._project.in_place(member): source for member, source in members.items()}
        return self._update(wanted, spared, remover, log)

    def _update(
        self, wanted: _Sources, spared: Collection[Path], remover: Remover, log: Logger
    ) -> list[Path]:
        wanted = {path: source for path, source in wanted.items() if not self._is(path, source)}
        outdated = {p: source for p, source in wanted.items() if not self._is_current(p, source)}
        obsolete = sorted(self._entries.keys() - wanted.keys() - set(spared))
        if not outdated and not obsolete:
            return []
        removed = self.removable(obsolete, remover)  # judged before anything changes
        written = self._write(outdated, remover, log)
        for path in obsolete:
            if os.path.lexists(path) and (reason := self._reason_to_keep(path, remover)):
                log.warn(f"{path} is no longer generated, but {reason}, so it stays")
        self.remove(removed, obsolete, remover)
        return [*written, *removed]

    def adopt(
        self,
        built: list[Path],
        offered: _Sources,
        spared: Collection[Path],
        remover: Remover,
        log: Logger,
    ) -> list[Path]:
        """`update`, after a build that has placed files itself. The offered ones fill gaps."""
        free = (path for path in offered if path in self.paths or not os.path.lexists(path))
        wanted = {path: offered[path] for path in free if self._is_inside(path)}
        for path in filter(self._is_inside, built):
            signature = str(files.signature(path))
            self._entries[path] = _PlacedFile(_ADOPTED, signature, files.sha256(path))
        vars(self).pop("paths", None)
        spares, changed = self.records, self._update(wanted, [*built, *spared], remover, log)
        self.remove([], [], remover)
        return [*changed, *wanted, *spares, *self.records]

    def removable(self, paths: Iterable[Path], remover: Remover) -> list[Path]:
        present = (path for path in paths if os.path.lexists(path))
        return [path for path in present if not self._reason_to_keep(path, remover)]

    def remove(self, paths: list[Path], forget: Iterable[Path] | None, remover: Remover) -> None:
        """`paths` come from `removable`. With no list to `forget`, the whole record goes."""
        forgotten = list(self._entries if forget is None else forget)
        gone = [path for path in forgotten if not os.path.lexists(path)]  # their folders may remain
        packages = list(self._project.packages.values())
        self._unfinished.unlink(missing_ok=True)
        remover.remove([*paths, *gone], packages)
        for path in forgotten:
            del self._entries[path]
        self._save()
        unused = [path for path in self.records if path != self._spare or not self._entries]
        remover.remove(unused, packages)

    def _write(self, sources: _Sources, remover: Remover, log: Logger) -> list[Path]:
        marks = {path: _mark(source) for path, source in sources.items()}
        new = {path: _digest(source) for path, source in sources.items()}
        old = {path: _digest(path) for path in sources}
        different = {path: source for path, source in sources.items() if old[path] != new[path]}
        claims = {path: self._claim(path) for path in different}
        for path in filter(self._is_from_setup_py, different):
            if not remover.reason_to_keep(path):
                claims[path] = Claim([old[path]])
                log.warn(f"{path} is built anew; the earlier one is in {remover.spare_copy(path)}")
        ownership.require_replaceable(different, claims)
        for path, claim in claims.items():
            if claim.digests and old[path] and not ownership.is_as_written(path, claim):
                log.warn(f"{path} is generated anew; your edit is in {remover.spare_copy(path)}")
        found = {path for path in sources.keys() - different.keys() if self._is_found(path)}
        # Noted first, so that a killed run leaves no file that we would not know as ours.
        for path in sources:
            self._entries[path] = _PlacedFile("", "", new[path], old[path], path in found)
        self._save()
        ownership.remove_traces(sources.keys() - different.keys())
        # Several renames are no single step, so the loader refuses the package until all are done.
        code = [path for path in different if path.suffix != ".json" and old[path]]
        marker = {self._unfinished: b""} if len(code) > 1 and not self._project.stand_in else {}
        ownership.replace({**marker, **different}, claims | {self._unfinished: Claim()})
        for path in sources:
            signature = str(files.signature(path))
            self._entries[path] = _PlacedFile(marks[path], signature, new[path], "", path in found)
        return list(different)

    def _claim(self, path: Path) -> Claim:
        is_library = path.suffix in LIBRARY_SUFFIXES
        if (entry := self._entries.get(path)) is None:
            return Claim(is_library=is_library)
        digests = [digest for digest in (entry.digest, entry.earlier_digest) if digest]
        signature = "" if entry.was_found else entry.signature  # it may be a link
        return Claim(digests, signature, is_recorded=True, is_library=is_library)

    def _is_current(self, path: Path, source: Path | bytes) -> bool:
        entry = self._entries.get(path, _PlacedFile())
        return entry.source == _mark(source) and entry.signature == files.signature(path)

    def _is_found(self, path: Path) -> bool:
        """For a file that already has the content that it should."""
        if path.is_symlink():
            return True
        if path in self._entries:
            return self._entries[path].was_found
        return not (self._has_lost_records or contents.looks_generated(path))

    @cached_property
    def _has_lost_records(self) -> bool:
        description = self._spare.with_name(record.FILE_NAME)
        return description not in self._entries and description.exists()

    def _is_from_setup_py(self, path: Path) -> bool:
        """Whether `setup.py build_ext --inplace` left this library before the project migrated."""
        is_unknown = path.suffix in LIBRARY_SUFFIXES and path not in self._entries
        has_setup_py = is_unknown and (self._project.root / "setup.py").is_file()
        if not (has_setup_py and path.is_file()):
            return False
        from opforge.runtime import binaries  # too slow for a no-op

        return binaries.is_whole(path)

    def _reason_to_keep(self, path: Path, remover: Remover) -> str | None:
        if not ownership.is_as_written(path, self._claim(path)):
            return "it was edited"
        if self._entries[path].was_found or path not in self.paths:
            return "it is now a file of yours"
        return remover.reason_to_keep(path)

    def _taken_over(self, paths: set[Path]) -> set[Path]:
        """The copies that have become originals: moved here, or named by the settings."""
        project, settings = self._project, self._project.settings
        named = [*settings.headers, settings.smoke, settings.protos and settings.protos.root]
        places = tuple(f"{os.path.realpath(project.root / name)}/" for name in named if name)
        suspects = {
            path
            for path in paths
            if self._entries[path].was_found or self._is_in(path, places) or self._was_moved(path)
            if path.exists() and not _is_built(path)
        }
        for member, source in contents.copies(project) if suspects else ():
            if source not in paths and not self._is(project.in_place(member), source):
                suspects.discard(project.in_place(member))  # it has an original elsewhere
        return suspects

    def _was_moved(self, path: Path) -> bool:
        """`mv` keeps the original's size and mtime, whereas a placed copy has a new mtime."""
        entry, signature = self._entries[path], str(files.signature(path))
        original = entry.source.rsplit(":", 4)[1:3]
        return signature != entry.signature and signature.split(":")[:2] == original

    def _save(self) -> None:
        prefix = len(f"{self._project.root}/")
        entries = {str(path)[prefix:]: entry for path, entry in self._entries.items()}
        if entries or self._file.exists():
            files.save_state(self._file, _FORMAT, entries)
        if self._entries:
            state = {name: e._replace(source="", signature="") for name, e in entries.items()}
            text = json.dumps({"version": _FORMAT, "state": dict(sorted(state.items()))})
            ownership.offer(self._spare, text.encode())
        ownership.remove_traces([*self._spares, self._unfinished])

    def _real(self, path: Path) -> str:
        folder, name = os.path.split(path)
        return f"{self._real_folder(folder)}/{name}"

    def _is(self, path: Path, source: Path | bytes) -> bool:
        """Whether the two are one file, be it through a linked folder."""
        return isinstance(source, Path) and self._real(source) == self._real(path)

    def _is_in(self, path: Path, places: tuple[str, ...]) -> bool:
        return f"{self._real(path)}/".startswith(places)

    def _is_inside(self, path: Path) -> bool:
        return self._is_in(path, (f"{self._project.root}/",))


def _load(file: Path) -> dict[str, _PlacedFile]:
    state = files.load_state(file, _FORMAT) or files.load_state(file, 1)
    return {name: _PlacedFile(*row) for name, row in state.items() if _is_row(row)}


def _is_row(row: Any) -> bool:
    return isinstance(row, list) and len(row) <= 5 and all(isinstance(x, str) for x in row[:4])


def _is_built(path: Path) -> bool:
    """As opposed to copied from a file of the user's."""
    return contents.looks_generated(path) or path.name.endswith("_pb2.pyi")


def _mark(source: Path | bytes) -> str:
    return _digest(source) if isinstance(source, bytes) else f"{source}:{files.signature(source)}"


def _digest(source: Path | bytes) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    return files.sha256(source) if source.is_file() else ""
