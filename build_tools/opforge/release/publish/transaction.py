"""Changes many files under one folder in a single step, even if the process is killed.

Each file is first swapped for a link to its own old content, through one shared link:

    ROOT/a/index.html -> ROOT/.publishing/current/a/index.html      current -> old

Turning `current` to `new` changes them all at once. The links then become plain files again.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opforge.base import files
from opforge.base.locks import locked
from opforge.base.log import Logger

_WORK = ".publishing"


class Transaction:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._new = root / _WORK / "new"

    def write(self, path: Path, content: str | bytes) -> None:
        """`path` is relative to the root."""
        files.write_if_changed(self._new / path, content)

    def copy(self, source: Path, path: Path) -> None:
        files.copy(source, self._new / path)


@contextmanager
def changing(root: Path, log: Logger) -> Iterator[Transaction]:
    """What the block writes takes effect when it ends without an error. Writers take turns."""
    with locked(root / ".lock", f"another release into {root}", log):
        _replace_links_by_files(root)  # what a killed process left
        try:
            yield Transaction(root)
            _commit(root)
        finally:
            _replace_links_by_files(root)


def _commit(root: Path) -> None:
    work = root / _WORK
    paths = _staged(work)
    for path in paths:
        if (root / path).exists():
            files.copy(root / path, work / "old" / path)
    _link(work / "current", Path("old"), work)
    for path in paths:
        upwards = Path(*[".."] * (len(path.parts) - 1))
        _link(root / path, upwards / _WORK / "current" / path, work)
    _link(work / "current", Path("new"), work)


def _replace_links_by_files(root: Path) -> None:
    """Make each link the file that it leads to. Readers see no change, so this may be repeated."""
    work = root / _WORK
    for path in _staged(work):
        link = root / path
        if not link.is_symlink():
            continue
        if link.exists():
            os.replace(work / "current" / path, link)
        else:
            link.unlink()
    files.remove(work)


def _staged(work: Path) -> list[Path]:
    new = work / "new"
    return sorted(path.relative_to(new) for path in new.rglob("*") if path.is_file())


def _link(link: Path, target: Path, work: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    work.mkdir(exist_ok=True)
    (work / "link").symlink_to(target)
    os.replace(work / "link", link)
