"""What one run of a setup.py gave."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from opforge.base import files

PLACEHOLDER = "opforge builds the library "

_FORMAT = 1


class NotedExtension(NamedTuple):
    """One whose compiling opforge takes over."""

    name: str
    file: str
    """Its path in the wheel, unless setup.py moves it."""
    output: str
    sources: list[str]
    compiles: list[list[str]]
    link: list[str]


class Description(NamedTuple):
    extensions: list[NotedExtension]
    built_by_itself: list[str]
    """The other extensions, and those that link something which setup.py built."""
    uses_libraries: bool
    """It does more with a library than ship it, and so has to run again with the real one."""
    wheel_name: str
    """Empty if it failed over a placeholder. The rest is then empty too."""
    folder: str
    """Where that wheel is unpacked."""
    libraries: dict[str, str]
    """The members that are placeholders, each with the name of its extension."""
    copies: dict[str, str]
    """The members that are plain copies, each with its original."""
    others: list[str]
    metadata: dict[str, Any]
    """As a [project] table."""

    def members(self, built: dict[str, Path]) -> dict[str, Path]:
        """`built` has the real library of each extension."""
        found = {member: Path(self.folder, member) for member in (*self.copies, *self.others)}
        return found | {member: built[name] for member, name in self.libraries.items()}

    def import_folders(self) -> dict[str, str | None]:
        """Where each top-level package or module lies in the tree, if under its own name."""
        places: dict[str, str | None] = {}
        for member, original in self.copies.items():
            top, _, below = member.partition("/")
            if not top.endswith((".dist-info", ".data")) and (below or top.endswith(".py")):
                is_in_place = original.endswith(f"/{member}")
                place = os.path.join(original.removesuffix(member), top) if is_in_place else None
                places[top] = places.get(top) or place
        return places

    def save(self, file: Path) -> None:
        files.save_state(file, _FORMAT, self._asdict())

    @classmethod
    def load(cls, file: Path) -> "Description | None":
        if stored := files.load_state(file, _FORMAT):
            stored["extensions"] = [*map(NotedExtension._make, stored["extensions"])]
            return cls(**stored)
        return None
