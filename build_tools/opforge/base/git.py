"""Queries git about a working tree. Outside a repository, or without git, each result is None."""

import os
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError

SUBMODULE_MODE, LINK_MODE = "160000", "120000"

# git exports the first few to its hooks and aliases. Variables with the user's settings stay.
_OF_ONE_REPOSITORY = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR", "GIT_CONFIG"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH"),
    *("GIT_NAMESPACE", "GIT_GRAFT_FILE", "GIT_SHALLOW_FILE", "GIT_IMPLICIT_WORK_TREE"),
    *("GIT_REPLACE_REF_BASE", "GIT_NO_REPLACE_OBJECTS", "GIT_INTERNAL_SUPER_PREFIX"),
    *(f"GIT_{kind}_PATHSPECS" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")),
}


def without_repository(environ: Environ) -> dict[str, str]:
    """The variables under which git, whoever starts it, works on the folder that it runs in."""
    return {name: value for name, value in environ.items() if name not in _OF_ONE_REPOSITORY}


class Git:
    def __init__(self, folder: Path, environ: Environ, *options: str) -> None:
        """`options` come before each of git's commands."""
        self._folder, self._environ, self._options = folder, without_repository(environ), options

    def run(self, *arguments: str, failure: str, fix: str) -> str:
        """Unlike the queries, it raises if git fails."""
        command = ["git", *self._options, *arguments]
        return process.capture(
            command, failure=failure, fix=fix, cwd=self._folder, env=self._environ
        )

    def files_with_submodules(self, *selection: str) -> list[str]:
        """As `list_files`, but empty outside a repository, and an error if git cannot read one."""
        names = self.list_files(*selection)
        if names is None and _is_in_a_checkout(self._folder):
            failure = f"git cannot say which files of {self._folder} it tracks"
            if process.which("git", self._environ) is None:
                raise ConfigError(failure, fix="install git")
            self.run("ls-files", failure=failure, fix="do as git says, so that `git status` works")
        found = names or []
        for name in self.tracked_as(SUBMODULE_MODE):
            if name != "./" and (self._folder / name / ".git").exists():
                inner = Git(self._folder / name, self._environ).files_with_submodules(*selection)
                found += [f"{name}/{file}" for file in inner]
        return found

    def tracked_as(self, mode: str) -> list[str]:
        rows = self.list_files("--stage") or []
        return [*dict.fromkeys(row.partition("\t")[2] for row in rows if row.startswith(mode))]

    def list_files(self, *selection: str) -> list[str] | None:
        """`git ls-files` below the folder, relative to it."""
        # Quoted names are ASCII, so they survive whatever bytes the real ones hold.
        output = self._output("-c", "core.quotePath=true", "ls-files", *selection)
        return None if output is None else [_unquoted(line) for line in output.splitlines()]

    def matching(self, patterns: bytes, base: Path) -> list[str] | None:
        """The files below the folder that these lines alone would ignore, as `base/.gitignore`."""
        # An empty repository has no tracked files or other rules to interfere.
        ignores_case = self._output("config", "--default=false", "--type=bool", "core.ignoreCase")
        with files.scratch_folder() as scratch:
            empty = Git(scratch, self._environ, f"--git-dir={scratch}")
            empty._output("init", "--bare", "--quiet")
            empty._output("config", "core.ignoreCase", (ignores_case or "false").strip())
            (scratch / "patterns").write_bytes(patterns)
            git = Git(self._folder, self._environ, f"--git-dir={scratch}", f"--work-tree={base}")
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
        result = process.attempt(
            ["git", *self._options, *arguments], cwd=self._folder, env=self._environ
        )
        return result.stdout if result.returncode == 0 else None


def _is_in_a_checkout(folder: Path) -> bool:
    marks = (place / ".git" for place in (folder, *folder.parents))
    return any(os.path.isfile(mark) or os.path.lexists(mark / "HEAD") for mark in marks)


def _unquoted(line: str) -> str:
    """Undoes git's C-style quoting of a name. With `--stage`, other fields come before it."""
    fields, tab, name = line.rpartition("\t")
    if name.startswith('"'):
        name = os.fsdecode(name[1:-1].encode().decode("unicode_escape").encode("latin-1"))
    return fields + tab + name
