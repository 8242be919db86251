"""The git branch that GitHub Pages serves. Its history keeps every release that was published."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opforge.base import files
from opforge.base.context import Environ
from opforge.base.git import Git
from opforge.base.redaction import without_login

NAME = "gh-pages"
FOLDER = "wheels"  # the rest of the branch may hold the project's documentation

_SETTINGS = (
    *("credential.helper=!gh auth git-credential", "user.name=opforge", "user.email="),
    "core.symlinks=false",  # a link on the branch would lead our writes out of the checkout
)


class PagesBranch:
    """A scratch checkout. Its commands spell out the address, so no remote's settings apply."""

    def __init__(self, folder: Path, address: str, environ: Environ) -> None:
        self.folder, self.pages, self._address = folder, folder / FOLDER, address
        self._git = Git(folder, environ, *(word for item in _SETTINGS for word in ("-c", item)))

    def fetch(self) -> None:
        self._run("init", "--quiet", f"--initial-branch={NAME}")
        self._run("config", "remote.origin.url", without_login(self._address))  # for gh
        if self._run("ls-remote", "--", self._address, f"refs/heads/{NAME}"):
            self._run("fetch", "--depth=1", "--no-tags", "--", self._address, f"refs/heads/{NAME}")
            self._run("reset", "--hard", "FETCH_HEAD")
        else:
            (self.folder / ".nojekyll").touch()
            self._run("add", "--force", ".nojekyll")

    def push(self, message: str) -> None:
        """Commits and pushes, never with force: of two runs at once, neither may lose a release."""
        self._run("add", "--all", "--force", "--", FOLDER, f":(exclude){FOLDER}/.lock")
        if self._run("diff", "--cached", "--name-only"):
            self._run("commit", "--no-verify", "--message", message)
            self._run("push", "--", self._address, f"HEAD:refs/heads/{NAME}")

    def _run(self, *arguments: str) -> str:
        return self._git.run(
            *arguments,
            failure=f"cannot update the branch {NAME}",
            fix="check that you may push to that branch, and run this again",
        )


@contextmanager
def checked_out(root: Path, environ: Environ) -> Iterator[PagesBranch]:
    """Takes the branch from where the clone at `root` pushes to, as its remote `origin`."""
    git = Git(root, environ)
    address = git.run(
        *("remote", "get-url", "--push", "origin"),
        failure=f"{root} is not a git checkout with the remote origin",
        fix="run this in a clone of the project",
    ).strip()
    if os.path.isdir(nearby := (git.top_level() or root) / address):
        address = str(nearby)
    with files.scratch_folder() as folder:
        branch = PagesBranch(folder, address, environ)
        branch.fetch()
        yield branch
