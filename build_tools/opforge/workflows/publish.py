"""`opforge publish`. Each step ends before anything leads to it, so a run may be repeated."""

import time
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from opforge.base import files
from opforge.base.context import Context
from opforge.base.errors import BuildError, ConfigError
from opforge.base.log import Logger, counted
from opforge.release.hosting import branch, download, site
from opforge.release.hosting.assets import GitHubReleases
from opforge.release.hosting.site import BuiltRelease
from opforge.release.publish import manifest, records
from opforge.release.publish.manifest import Manifest
from opforge.release.settings import PYPI_FOLDER, RECORDS_FOLDER
from opforge.release.tags import NIGHTLY

_SECONDS_TO_DEPLOY, _SECONDS_BETWEEN_LOOKS = 600, 10


def publish(folder: Path, context: Context) -> None:
    """Publishes the releases below `folder`. It runs in a clone of the project."""
    started, log, root = time.monotonic(), context.log, Path.cwd()
    releases, github = _releases_in(folder.absolute()), GitHubReleases(root, context.environ)
    with branch.checked_out(root, context.environ) as checkout:
        pages = checkout / branch.FOLDER
        published = _add(releases, pages, github, log)
        present = records.all_in(pages, log)
        outdated = site.outdated_nightlies(present)
        unlisted = [name for record in outdated for name in site.remove(pages, record, log)]
        titles = ", ".join(_title(record) for record in published)
        branch.push(checkout, f"Publish {titles}", context.environ)
    log.field("pages", f"the branch {branch.NAME}, in {branch.FOLDER}/")
    if outdated:
        github.remove(NIGHTLY, unlisted)
        log.field("removed", ", ".join(map(_title, outdated)))
    for record in (record for record in published if record not in outdated):
        _warn_if_hidden(record, present, log)
        _wait_until_served(record, log)
    _gather_for_pypi(releases, folder / PYPI_FOLDER)
    log.done(f"Published {titles}", started)


def _releases_in(folder: Path) -> list[BuiltRelease]:
    paths = sorted(folder.glob(f"**/{RECORDS_FOLDER}/*/{manifest.FILE_NAME}"))
    found = [BuiltRelease(path.parents[2], manifest.read(path)) for path in paths]
    if tagged := [item for item in found if "tag" in item.manifest]:
        return tagged
    raise ConfigError(
        f"{folder} holds no release{' that has a tag' if found else ''}",
        fix="run `opforge release --tag TAG` or `opforge release --nightly` first",
    )


def _add(
    releases: list[BuiltRelease], root: Path, github: GitHubReleases, log: Logger
) -> list[Manifest]:
    """The files of one tag go up together, since GitHub may seal a release once it is made."""
    published: dict[str, Manifest] = {}
    for tag in dict.fromkeys(item.manifest["tag"] for item in releases):
        own = [item for item in releases if item.manifest["tag"] == tag]
        _require_same_sources(own)
        missing = {path.name: path for item in own for path in site.missing_files(root, item)}
        addresses = github.upload(tag, [*missing.values()]) if missing else {}
        log.field("uploaded", f"{counted(len(missing), 'file')} to the GitHub release {tag}")
        for item in own:
            published[_title(item.manifest)] = site.add(root, item, addresses, log)
    return [*published.values()]


def _require_same_sources(releases: list[BuiltRelease]) -> None:
    first: dict[str, BuiltRelease] = {}
    for item in releases:
        other = first.setdefault(item.manifest["sdist"]["file"], item)
        if other.manifest["sdist"]["sha256"] != item.manifest["sdist"]["sha256"]:
            raise BuildError(
                f"{other.folder} and {item.folder} have {_title(item.manifest)} from other sources",
                fix="release all variants from one commit, with one version of opforge",
            )


def _warn_if_hidden(record: Manifest, present: list[Manifest], log: Logger) -> None:
    version = Version(record["version"])
    others = (item for item in present if item["name"] == record["name"])
    later = [v for item in others if not (v := Version(item["version"])).dev and v > version]
    if record["tag"] == NIGHTLY and later:
        log.warn(
            f"`pip install --pre` prefers {max(later)} to the nightly {version}\n"
            "  fix: raise the project's version after each release"
        )


def _wait_until_served(record: Manifest, log: Logger) -> None:
    """Waits for the site. Until it is served, the sdist on PyPI would compile for its users."""
    if "address" not in record:
        return
    address, deadline = record["address"], time.monotonic() + _SECONDS_TO_DEPLOY
    wanted = {wheel["sha256"] for wheel in record["wheels"]}
    log.progress(f"waiting for {address}")
    while time.monotonic() < deadline:
        with suppress(download.DownloadError):
            served = download.manifest_of(address, record["sdist"]["file"])
            if served and wanted <= {wheel["sha256"] for wheel in served["wheels"]}:
                log.field("served", f"{address}/")
                return
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    raise BuildError(
        f"{_title(record)} is on the branch {branch.NAME}, but {address} does not serve it",
        fix=f"have GitHub Pages deploy from that branch, check that `index` is the site's address "
        f"followed by /{branch.FOLDER}, and run this again",
    )


def _gather_for_pypi(releases: list[BuiltRelease], out: Path) -> None:
    for item in releases:
        for entry in item.manifest.get("pypi", ()):
            site.require_intact(path := item.folder / PYPI_FOLDER / entry["file"], entry)
            if not (out / path.name).exists():
                files.copy(path, out / path.name)


def _title(record: Manifest) -> str:
    return f"{record['name']} {record['version']}"
