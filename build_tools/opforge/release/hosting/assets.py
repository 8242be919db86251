"""The files of a GitHub release. None is ever replaced: another run may be about to list it."""

import json
import urllib.request
from collections.abc import Collection, Mapping
from http.client import HTTPException
from pathlib import Path
from typing import Any

from opforge.base import files
from opforge.base.errors import BuildError, ConfigError
from opforge.release.hosting.gh import Gh
from opforge.release.tags import NIGHTLY

MOST_FILES = 1000

_NIGHTLY_NOTES = "The newest nightly builds. Older ones are removed."
_SECONDS_OF_SILENCE = 60


class GitHubRelease:
    def __init__(self, gh: Gh, tag: str) -> None:
        self._gh, self._tag = gh, tag

    def addresses(self) -> dict[str, str]:
        """Those of its files, by name."""
        return _addresses(self._gh.patiently(self._view))

    def upload(self, paths: Mapping[str, Path]) -> dict[str, str]:
        """Returns their addresses by name, once each gives that very file to anybody."""
        digests = {name: files.sha256(path) for name, path in paths.items()}
        release = self._gh.patiently(self._view)
        earlier = _addresses(release) if release and not release["isDraft"] else {}
        if (count := len({*earlier, *paths})) > MOST_FILES:
            raise ConfigError(
                f"the GitHub release {self._tag} would have {count} files, and holds {MOST_FILES}",
                fix="release fewer wheels, or copy the output folder to a server of your own",
            )
        for name in sorted(earlier.keys() & paths.keys()):
            self._require_served(name, earlier[name], digests[name])
        mark = f"<!-- opforge {files.fingerprint(sorted(digests.items()))} -->"
        self._gh.patiently(lambda: self._complete(paths, mark))
        found = self.addresses()
        for name in sorted(paths.keys() - earlier.keys()):
            if name not in found:
                raise ConfigError(
                    f"the GitHub release {self._tag} does not list {name} after its upload",
                    fix="run this again; GitHub renames a file with unusual characters in its name",
                )
            self._require_served(name, found[name], digests[name])
        return found

    def remove(self, names: Collection[str]) -> None:
        def remove_the_rest() -> None:
            for name in sorted({*names} & _addresses(self._view()).keys()):
                self._run("delete-asset", "--yes", name)

        self._gh.patiently(remove_the_rest)

    def _complete(self, paths: Mapping[str, Path], mark: str) -> None:
        """It stays a draft until it is whole, since GitHub may seal it then.

        gh would discard a draft of its own at a rate limit. `mark` tells ours for these files.
        """
        release = self._view()
        if release is None:
            kind = ("--verify-tag", "--generate-notes", f"--notes={mark}")
            nightly = ("--prerelease", f"--notes={_NIGHTLY_NOTES}\n{mark}")
            self._run("create", "--draft", *(nightly if self._tag == NIGHTLY else kind))
        elif release["isDraft"] and mark not in release["body"]:
            raise ConfigError(
                f"the GitHub release {self._tag} is a draft, made by hand or for other files",
                fix=f"run `gh release delete {self._tag}`, or publish that draft first",
            )
        if missing := sorted(paths.keys() - _addresses(release).keys()):
            self._run("upload", *(paths[name] for name in missing))
        if release is None or release["isDraft"]:
            self._run("edit", "--draft=false")

    def _require_served(self, name: str, address: str, digest: str) -> None:
        delete = f"if no index lists it, run `gh release delete-asset {self._tag} {name}`"
        try:
            with urllib.request.urlopen(address, timeout=_SECONDS_OF_SILENCE) as response:
                served = files.digest_of(response).hex()
        except (OSError, HTTPException) as problem:
            fix = f"run this again; or, {delete}"
            raise BuildError(f"cannot download {address}", str(problem), fix=fix) from None
        if served != digest:
            raise BuildError(
                f"the GitHub release {self._tag} already has {name}, with other content",
                fix=f"raise the version; or, {delete}",
            )

    def _view(self) -> dict[str, Any] | None:
        """None if there is no such release."""
        try:
            return dict(json.loads(self._run("view", "--json", "assets,body,isDraft")))
        except BuildError as problem:
            if all("not found" in line.lower() for line in problem.details):
                return None
            raise

    def _run(self, verb: str, *arguments: str | Path) -> str:
        return self._gh.run("release", verb, self._tag, *arguments)


def _addresses(release: dict[str, Any] | None) -> dict[str, str]:
    return {asset["name"]: asset["url"] for asset in release["assets"]} if release else {}
