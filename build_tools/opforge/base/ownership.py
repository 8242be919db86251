"""The one way to write or remove a file in a user's tree: opforge owns only the bytes it wrote.

It replaces a file only if a record has its hash, or the file has opforge's exact banner. It removes
one only if, besides, the file is no input of the build and git does not track it.
"""

import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from opforge.base import banners, files
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.base.git import Git


class Claim(NamedTuple):
    """What the records say of a path. The default says nothing."""

    digests: Collection[str] = ()
    signature: str = ""
    """The file's, when it last had one of the digests."""
    is_recorded: bool = False
    is_library: bool = False


_NO_CLAIM = Claim()


def is_ours(path: Path, claim: Claim = _NO_CLAIM) -> bool:
    """Whether opforge wrote this file. What is left of a damaged one counts too."""
    return is_as_written(path, claim) or banners.has_banner(path)


def is_as_written(path: Path, claim: Claim) -> bool:
    """Ours, and with no edit in it that anybody could miss."""
    if claim.signature and claim.signature == files.signature(path):
        return True
    if not banners.is_plain_file(path):  # opforge places no link
        return False
    if claim.digests and files.sha256(path) in claim.digests:
        return True
    if claim.is_library:
        from opforge.runtime import binaries  # too slow for a no-op

        content = path.read_bytes()
        if binaries.is_whole(path):
            return banners.IN_LIBRARY in content
        return claim.is_recorded or binaries.is_elf(path) or banners.is_blank(content)
    return (claim.is_recorded or banners.has_our_name(path)) and banners.is_blank(path.read_bytes())


def may_replace(path: Path, source: Path | bytes, claim: Claim = _NO_CLAIM) -> bool:
    if not os.path.lexists(path) or is_ours(path, claim):
        return True
    if not (banners.has_our_name(path) and banners.is_plain_file(path)):
        return False
    return files.content(source).startswith(path.read_bytes())  # it was cut short


def require_replaceable(sources: Mapping[Path, Path | bytes], claims: Mapping[Path, Claim]) -> None:
    foreign = [p for p, source in sources.items() if not may_replace(p, source, claims[p])]
    if foreign:
        path, more = foreign[0], [f"and {other}" for other in foreign[1:10]]
        why = "was changed after opforge put it there"
        why = why if claims[path].is_recorded else "opforge did not put there"
        raise ConfigError(
            f"the build would overwrite {path}, which {why}",
            *more,
            fix="rename or delete that file; if it is a copy, move your changes to its original",
        )


def replace(sources: Mapping[Path, Path | bytes], claims: Mapping[Path, Claim]) -> None:
    """Write all, then rename all: a full disk changes nothing, and a loaded library stays whole."""
    partials = {path: files.partial_path(path) for path in sources}
    try:
        for folder in {path.parent for path in sources}:
            folder.mkdir(parents=True, exist_ok=True)
        for path, source in sources.items():
            if isinstance(source, bytes):
                partials[path].write_bytes(source)
            else:
                shutil.copyfile(source, partials[path])
        require_replaceable(sources, claims)  # as late as can be
        for path in sources:
            os.replace(partials[path], path)
            del partials[path]
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)
        remove_traces(sources)


def offer(path: Path, content: bytes) -> None:
    """Write a file that the build can do without, unless the user has one of their own there."""
    is_there = path.is_file() and path.read_bytes() == content
    if not is_there and may_replace(path, content):
        replace({path: content}, {path: _NO_CLAIM})


def create(path: Path, content: str | bytes) -> bool:
    """Write a file that is the user's from then on. False if something is there already."""
    return not os.path.lexists(path) and files.write_if_changed(path, content)


def create_link(path: Path, target: str) -> bool:
    if os.path.lexists(path):
        return False
    path.symlink_to(target)
    return True


def read_for_edit(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def edit(path: Path, before: bytes | None, after: str) -> bool:
    """Change a user's file as they asked, keeping its links and its mode. False if it is equal."""
    if read_for_edit(path) != before:
        raise ConfigError(f"{path} changed while opforge ran", fix="run the command again")
    if after.encode() == before:
        return False
    with files.replacing(path.resolve()) as partial:
        partial.write_bytes(after.encode())
        if before is not None:
            shutil.copymode(path, partial)
    return True


def remove_traces(paths: Iterable[Path]) -> None:
    """Remove what a killed run left of these files, and their bytecode. Each folder is read once.

    Python takes bytecode for current if the source has the same size and second.
    """
    by_folder = defaultdict(set)
    for path in paths:
        by_folder[path.parent].add(path.name)
    for folder, names in by_folder.items():
        for name in _names_in(folder):
            if name.endswith(files.PARTIAL_SUFFIX) and name[1:].rsplit(".", 2)[0] in names:
                (folder / name).unlink(missing_ok=True)
        for name in _names_in(folder / "__pycache__"):
            if name.endswith(".pyc") and f"{name.partition('.')[0]}.py" in names:
                (folder / "__pycache__" / name).unlink(missing_ok=True)


class Remover:
    """Removes what its caller shows to be opforge's, unless the build or git still needs it."""

    def __init__(self, root: Path, environ: Environ, inputs: Iterable[Path] = ()) -> None:
        self._root, self._git, self._given_inputs = root, Git(root, environ), inputs
        self._real_folder, self._environ = cache(os.path.realpath), environ

    def spare_copy(self, path: Path) -> Path:
        """For a generated file that has been edited, and is about to be replaced."""
        copy = files.user_cache(self._environ) / "edited" / files.sha256(path)[:8] / path.name
        files.copy(path, copy)
        return copy

    def reason_to_keep(self, path: Path) -> str | None:
        if self._real(path) in self._inputs:
            return "the build reads it"
        return "git tracks it" if self._real(path) in self._tracked else None

    def removable(self, paths: Iterable[Path]) -> list[Path]:
        """Those that may go. Of a folder that may not, the parts that may."""
        found = []
        for path in paths:
            if not self.reason_to_keep(path):
                found.append(path)
            elif path.is_dir() and not path.is_symlink():
                found += self.removable(sorted(path.iterdir()))
        return found

    def remove(self, paths: Iterable[Path], keep_folders: Collection[Path] = ()) -> None:
        """The folders that this empties go too."""
        removed = self.removable(paths)
        for path in removed:
            files.remove(path)
        remove_traces(removed)
        for parent in {path.parent for path in removed}:
            with suppress(OSError):
                (parent / "__pycache__").rmdir()
            with suppress(OSError):  # the first folder that is not empty ends it
                for folder in (parent, *parent.parents):
                    if folder == self._root or folder in keep_folders:
                        break
                    folder.rmdir()

    @cached_property
    def _inputs(self) -> set[str]:
        paths = list(self._given_inputs)
        targets = [path.resolve() for path in paths if path.is_symlink() and path.exists()]
        return self._with_folders([*paths, *targets])

    @cached_property
    def _tracked(self) -> set[str]:
        names = self._git.list_files("--cached", "--recurse-submodules") or ()
        return self._with_folders(self._root / name for name in names)

    def _with_folders(self, paths: Iterable[Path]) -> set[str]:
        """Each path and all above it: as spelled, to keep links on the way, and as it really is."""
        found: set[str] = set()
        for path in paths:
            for name in (os.path.normpath(path), self._real(path)):
                while name not in found:
                    found.add(name)
                    name = os.path.dirname(name)
        return found

    def _real(self, path: Path) -> str:
        folder, name = os.path.split(path)
        return os.path.join(self._real_folder(folder), name)


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []
