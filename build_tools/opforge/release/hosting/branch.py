"""The git branch that GitHub Pages serves. Its history keeps every release that was published."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from opforge.base import files, process
from opforge.base.context import Environ

NAME = "gh-pages"
FOLDER = "wheels"  # the rest of the branch may hold the project's documentation

_SETTINGS = ("credential.helper=!gh auth git-credential", "user.name=opforge", "user.email=")


@contextmanager
def checked_out(root: Path, environ: Environ) -> Iterator[Path]:
    """Yields a scratch checkout of the branch, from the remote `origin` of the clone at `root`."""
    remote = process.capture(
        ["git", "remote", "get-url", "origin"],
        failure=f"{root} is not a git checkout with the remote origin",
        fix="run this in a clone of the project",
        cwd=root,
        env=environ,
    ).strip()
    with files.scratch_folder() as checkout:
        git = partial(_git, checkout, environ)
        git("init", "--quiet", f"--initial-branch={NAME}")
        git("remote", "add", "--", "origin", remote)
        if git("ls-remote", "origin", f"refs/heads/{NAME}"):
            git("fetch", "--depth=1", "origin", f"refs/heads/{NAME}")
            git("reset", "--hard", "FETCH_HEAD")
        else:
            (checkout / ".nojekyll").touch()
        yield checkout


def push(checkout: Path, message: str, environ: Environ) -> None:
    """Commits and pushes, never with force: of two runs at once, neither may lose a release."""
    git = partial(_git, checkout, environ)
    git("add", "--all", "--force", "--", ".", f":(exclude){FOLDER}/.lock")
    if git("diff", "--cached", "--name-only"):
        git("commit", "--no-verify", "--message", message)
        git("push", "origin", f"HEAD:refs/heads/{NAME}")


def _git(checkout: Path, environ: Environ, *arguments: str) -> str:
    return process.capture(
        ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments],
        failure=f"cannot update the branch {NAME}",
        fix="check that you may push to that branch, and run this again",
        cwd=checkout,
        env=environ,
    )
