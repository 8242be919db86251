"""Notices the files that appear in, or vanish from, the folders where the tools look.

No depfile lists such a file. Yet it can hide another of its name further down a search path, or
change what `__has_include` answers.
"""

import os
from collections.abc import Collection
from typing import Any, NamedTuple

from opforge.base import files
from opforge.compile.staleness.ledger import settled_signature
from opforge.project.globs import is_environment

HEADER_SUFFIXES = (
    *(".h", ".hh", ".hp", ".hpp", ".hxx", ".h++", ".cuh", ".def"),
    *(".inc", ".inl", ".ipp", ".tcc", ".tpp", ".txx"),
)


class Scope(NamedTuple):
    trees: list[str]
    """The project's folders of code, which are watched to any depth."""
    folders: list[str]
    """Further folders. Below them, only subfolders with one of `names` are watched."""
    names: list[str]
    skipped: list[str]


class _Listing(NamedTuple):
    """Names are joined by slashes, which makes the ledger quick to load."""

    signature: str | None
    files: str = ""
    subfolders: str = ""
    is_in_tree: bool = False


class FolderWatch:
    def __init__(self, stored: dict[str, Any], placed: Collection[str]) -> None:
        """`placed` are opforge's copies in the source tree, which hide nothing of the user's."""
        self.scope = Scope(*stored.get("scope", ([], [], [], [])))
        self._listings = {
            path: _Listing._make(row) for path, row in stored.get("listings", {}).items()
        }
        self._placed = placed

    def as_json(self) -> dict[str, Any]:
        return {"scope": self.scope, "listings": self._listings}

    def files_in_trees(self) -> set[str]:
        return _files_in({path: seen for path, seen in self._listings.items() if seen.is_in_tree})

    def look_again(self) -> set[str]:
        """Returns the files that have come or gone since the last look."""
        before = self._listings
        if all(files.signature(path) == listing.signature for path, listing in before.items()):
            return set()
        self._listings = self._scan(trust_known=False)
        differing = {path for path, _ in before.items() ^ self._listings.items()}
        old, new = (
            {p: seen[p] for p in differing & seen.keys()} for seen in (before, self._listings)
        )
        return _files_in(old) ^ _files_in(new)

    def move_to(self, scope: Scope) -> None:
        """A folder that stays keeps its listing, so what came meanwhile shows at the next look."""
        if scope != self.scope:
            self.scope = scope
            self._listings = self._scan(trust_known=True)

    def _scan(self, *, trust_known: bool) -> dict[str, _Listing]:
        listings: dict[str, _Listing] = {}
        entered: set[str] = set()
        names, skipped = set(self.scope.names), set(self.scope.skipped)
        for starts, is_tree in ((self.scope.trees, True), (self.scope.folders, False)):
            pending = list(reversed(starts))
            while pending:
                folder = pending.pop()
                if folder in listings or folder in skipped:
                    continue
                listing = self._listings.get(folder)
                if listing is None or not (
                    trust_known or files.signature(folder) == listing.signature
                ):
                    listing = self._read(folder)
                listings[folder] = listing._replace(is_in_tree=is_tree)
                if (real := os.path.realpath(folder)) in entered or real in skipped:
                    continue  # through a link, which may lead in a circle
                entered.add(real)
                for name in filter(None, listing.subfolders.split("/")):
                    path = os.path.join(folder, name)
                    if (name[0] != "." and not is_environment(path)) if is_tree else name in names:
                        pending.append(path)
        return listings

    def _read(self, folder: str) -> _Listing:
        if not os.path.exists(folder):
            return _Listing(None)
        signature = settled_signature(folder)
        _, subfolders, names = next(os.walk(folder), (folder, [], []))
        kept = (n for n in names if _may_be_included(n) and f"{folder}/{n}" not in self._placed)
        entered = (name for name in subfolders if name != "__pycache__")
        return _Listing(signature, "/".join(sorted(kept)), "/".join(sorted(entered)))


def _files_in(listings: dict[str, _Listing]) -> set[str]:
    return {
        f"{folder}/{name}"
        for folder, listing in listings.items()
        for name in listing.files.split("/")
        if name
    }


def _may_be_included(name: str) -> bool:
    """Python files and editors' scratch files come and go all day."""
    is_scratch = name.startswith(".") and not name.endswith(HEADER_SUFFIXES)
    return not (is_scratch or name.endswith((".py", ".pyc", "~")) or name.startswith("_opforge"))
