"""The files of GitHub releases, through GitHub's own program, gh."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opforge.base import process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.release.tags import NIGHTLY

_NIGHTLY_NOTES = "The newest nightly builds. Older ones are removed."


@dataclass(frozen=True)
class GitHubReleases:
    root: Path
    """gh takes the repository from this checkout, unless GH_REPO names one."""
    environ: Environ

    def __post_init__(self) -> None:
        if process.which("gh", self.environ) is None:
            raise ConfigError(
                "publishing needs gh, which is not on PATH",
                fix="install the GitHub CLI, then run `gh auth login` or set GH_TOKEN",
            )

    def upload(self, tag: str, paths: Sequence[Path]) -> dict[str, str]:
        """Uploads files, and returns all addresses by name. Unlisted leftovers are replaced."""
        if self._addresses(tag) is not None:
            self._run("upload", "--clobber", tag, *paths)
        elif tag == NIGHTLY:
            self._run("create", "--prerelease", "--notes", _NIGHTLY_NOTES, tag, *paths)
        else:
            self._run("create", "--verify-tag", "--generate-notes", tag, *paths)
        found = self._addresses(tag) or {}
        for name in sorted({path.name for path in paths} - found.keys()):
            raise ConfigError(
                f"the GitHub release {tag} does not list {name} after its upload",
                fix="run this again; GitHub renames a file with unusual characters in its name",
            )
        return found

    def remove(self, tag: str, names: Sequence[str]) -> None:
        for name in sorted({*names} & {*(self._addresses(tag) or ())}):
            self._run("delete-asset", "--yes", tag, name)

    def _addresses(self, tag: str) -> dict[str, str] | None:
        """The addresses of a release's files by name; None if gh finds no such release."""
        command = ["gh", "release", "view", "--json", "assets,isDraft", tag]
        result = process.attempt(command, cwd=self.root, env=self.environ)
        if result.returncode != 0:
            return None
        release = json.loads(result.stdout)
        if release["isDraft"]:
            raise ConfigError(
                f"the GitHub release {tag} is a draft, whose files nobody else can download",
                fix=f"run `gh release edit {tag} --draft=false`, or delete the draft",
            )
        return {asset["name"]: asset["url"] for asset in release["assets"]}

    def _run(self, *arguments: str | Path) -> None:
        process.capture(
            ["gh", "release", *arguments],
            failure=f"`gh release {arguments[0]}` failed",
            fix="check that the tag is pushed, and that gh's token may write to the repository",
            cwd=self.root,
            env=self.environ,
        )
