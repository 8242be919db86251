"""Queries git about a working tree. Outside a repository, or without git, each result is None."""

import os
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Environ


class Git:
    def __init__(self, folder: Path, environ: Environ) -> None:
        self._folder, self._environ = folder, environ

    def list_files(self, *selection: str) -> list[str] | None:
        """`git ls-files` below the folder, relative to it."""
        # Quoted names are ASCII, so they survive whatever bytes the real ones hold.
        output = self._output("-c", "core.quotePath=true", "ls-files", *selection)
        return None if output is None else [_unquoted(line) for line in output.splitlines()]

    def matching(self, patterns: bytes, base: Path) -> list[str] | None:
        """The files below the folder that these lines alone would ignore, as `base/.gitignore`."""
        # An empty repository has no tracked files or other rules to interfere.
        environ = {name: value for name, value in self._environ.items() if name[:4] != "GIT_"}
        ignores_case = self._output("config", "--default=false", "--type=bool", "core.ignoreCase")
        with files.scratch_folder() as scratch:
            empty = Git(scratch, environ)
            empty._output("init", "--bare", "--quiet")
            empty._output("config", "core.ignoreCase", (ignores_case or "false").strip())
            (scratch / "patterns").write_bytes(patterns)
            environ |= {"GIT_DIR": str(scratch), "GIT_WORK_TREE": str(base)}
            git = Git(self._folder, environ)
            return git.list_files("--others", "--ignored", f"--exclude-from={scratch}/patterns")

    def top_level(self) -> Path | None:
        output = self._output("rev-parse", "--show-cdup")
        return None if output is None else (self._folder / output.removesuffix("\n")).resolve()

    def commit_of(self, reference: str) -> str | None:
        output = self._output("rev-parse", "--verify", f"{reference}^{{commit}}")
        return None if output is None else output.strip()

    def state_files(self) -> list[Path] | None:
        """Files and folders of which one changes with each commit, tag, checkout or reset."""
        output = self._output("rev-parse", "--git-dir", "--git-common-dir")
        if output is None:
            return None
        own, shared = (self._folder / line for line in output.splitlines())
        # A ref is replaced by a rename, which changes its folder.
        refs = [Path(f) for n in ("heads", "tags") for f, _, _ in os.walk(shared / "refs" / n)]
        tables = [folder / "reftable/tables.list" for folder in (own, shared)]
        plain = [own / "HEAD", own / "index", shared / "packed-refs", shared / "shallow"]
        return [*plain, *refs, *tables]

    def has_changes(self, *pathspecs: str) -> bool:
        return bool(self._output("--no-optional-locks", "status", "--porcelain", "--", *pathspecs))

    def _output(self, *arguments: str) -> str | None:
        if process.which("git", self._environ) is None:
            return None
        result = process.attempt(["git", *arguments], cwd=self._folder, env=self._environ)
        return result.stdout if result.returncode == 0 else None


def _unquoted(line: str) -> str:
    """Undoes git's C-style quoting of a name. With `--stage`, other fields come before it."""
    fields, tab, name = line.rpartition("\t")
    if name.startswith('"'):
        name = os.fsdecode(name[1:-1].encode().decode("unicode_escape").encode("latin-1"))
    return fields + tab + name
