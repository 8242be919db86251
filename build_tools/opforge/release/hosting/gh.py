"""Runs GitHub's own program, gh, and waits out the rate limits at which it gives up."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from opforge.base import git, process
from opforge.base.context import Context
from opforge.base.errors import BuildError, ConfigError

T = TypeVar("T")

_SECONDS_OF_PAUSES = range(60, 960, 60)  # two hours in all; the longest limit is for one


class _RateLimitError(BuildError):
    pass


class Gh:
    def __init__(self, checkout: Path, context: Context) -> None:
        """gh takes the repository from `checkout`. Of several remotes, it prefers `upstream`."""
        self._checkout, self._log = checkout, context.log
        self._environ = git.without_repository(context.environ)
        if process.which("gh", self._environ) is None:
            raise ConfigError(
                "publishing needs gh, which is not on PATH",
                fix="install the GitHub CLI, then run `gh auth login` or set GH_TOKEN",
            )

    def run(self, *arguments: str | Path) -> str:
        command: process.Command = ["gh", *arguments]
        result = process.attempt(command, cwd=self._checkout, env=self._environ)
        if result.returncode == 0:
            return result.stdout
        said = result.stderr.splitlines()
        if "rate limit" in result.stderr.lower():
            raise _RateLimitError("GitHub's rate limit holds", *said, fix="run this again later")
        fix = "check that the tag is pushed, and that gh's token may write to the repository"
        if "immutable release" in result.stderr:
            fix = (
                "this repository seals each release, so publish all variants of a new version at "
                "once, and nightlies from a repository that does not"
            )
        raise BuildError(f"`gh {arguments[0]} {arguments[1]}` failed", *said, fix=fix)

    def patiently(self, work: Callable[[], T]) -> T:
        """`work` runs again after each rate limit, and must then go on where it stopped."""
        for seconds in _SECONDS_OF_PAUSES:
            try:
                return work()
            except _RateLimitError:
                self._log.progress(f"waiting {seconds} s for GitHub's rate limit")
                time.sleep(seconds)
        return work()

    def require_public(self) -> None:
        asked = ("api", "repos/{owner}/{repo}", "--jq=.private")
        if self.patiently(lambda: self.run(*asked)).strip() == "true":
            raise ConfigError(
                "the repository is private, so pip could not download the files of its releases",
                fix="publish from a clone of a public repository, "
                "or copy the output folder to a server of your own",
            )

    def request_pages_build(self) -> None:
        """GitHub does not promise one after a push with a workflow's own token."""
        try:
            self.patiently(lambda: self.run("api", "repos/{owner}/{repo}/pages/builds", "-XPOST"))
        except BuildError as problem:
            self._log.warn(
                f"GitHub did not agree to build the pages: {' '.join(problem.details)}\n"
                "  fix: have Pages deploy from the branch, and give a workflow `pages: write`"
            )
