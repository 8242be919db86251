"""Asks git which files it tracks or ignores."""

import shutil
from pathlib import Path

from opforge.base import process


def list_files(folder: Path, *selection: str) -> list[str] | None:
    """`git ls-files` below a folder, relative to it. None outside a repository."""
    output = _ask(folder, "ls-files", "-z", *selection)
    return None if output is None else [name for name in output.split("\0") if name]


def top_level(folder: Path) -> Path | None:
    output = _ask(folder, "rev-parse", "--show-toplevel")
    return None if output is None else Path(output.removesuffix("\n"))


def _ask(folder: Path, *arguments: str) -> str | None:
    if shutil.which("git") is None:
        return None
    result = process.attempt(["git", *arguments], cwd=folder)
    return result.stdout if result.returncode == 0 else None
