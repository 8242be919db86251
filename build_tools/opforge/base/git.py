"""Asks git about a working tree. Outside a repository, or without git, each answer is None."""

from pathlib import Path

from opforge.base import process
from opforge.base.context import Environ


class Git:
    def __init__(self, folder: Path, environ: Environ) -> None:
        self._folder, self._environ = folder, environ

    def list_files(self, *selection: str) -> list[str] | None:
        """`git ls-files` below the folder, relative to it."""
        output = self._ask("ls-files", "-z", *selection)
        return None if output is None else [name for name in output.split("\0") if name]

    def top_level(self) -> Path | None:
        output = self._ask("rev-parse", "--show-toplevel")
        return None if output is None else Path(output.removesuffix("\n"))

    def head(self) -> str | None:
        output = self._ask("rev-parse", "HEAD")
        return None if output is None else output.strip()

    def has_changes(self, *pathspecs: str) -> bool:
        return bool(self._ask("--no-optional-locks", "status", "--porcelain", "--", *pathspecs))

    def _ask(self, *arguments: str) -> str | None:
        if process.which("git", self._environ) is None:
            return None
        result = process.attempt(["git", *arguments], cwd=self._folder, env=self._environ)
        return result.stdout if result.returncode == 0 else None
