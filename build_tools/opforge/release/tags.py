"""Holds a release to the git tag that it is published under."""

from pathlib import Path

from packaging.utils import parse_sdist_filename
from packaging.version import InvalidVersion, Version

from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.base.git import Git
from opforge.release.publish.manifest import Revision

NIGHTLY = "nightly"
"""All nightlies share it. setuptools-scm would take a tag with a date in it for a version."""


def check(tag: str, sdist: Path, revision: Revision, root: Path, environ: Environ) -> None:
    name, version = parse_sdist_filename(sdist.name)
    if _version_in(tag, name) != version:
        raise ConfigError(
            f"the tag is {tag}, but the version of {name} is {version}",
            fix=f"tag this commit v{version}, or commit another version and move the tag there",
        )
    tagged = Git(root, environ).commit_of(f"refs/tags/{tag}")
    if tagged is None:
        raise ConfigError(
            f"git has no tag {tag} in {root}", fix=f"run `git tag {tag}`, or fetch it"
        )
    if tagged != revision["commit"]:
        raise ConfigError(f"{tag} is not what is checked out", fix=f"run `git checkout {tag}`")
    if revision["modified"]:
        raise ConfigError(
            f"the files differ from those of {tag}",
            fix="undo, move or ignore what `git status` lists",
        )


def _version_in(tag: str, name: str) -> Version | None:
    """The version in a tag such as 1.2, v1.2, demo-v1.2 or demo/v1.2."""
    text = tag.rpartition("/")[2]
    if text.lower().replace("_", "-").startswith(f"{name}-"):
        text = text[len(name) + 1 :]
    try:
        return Version(text)
    except InvalidVersion:
        return None
