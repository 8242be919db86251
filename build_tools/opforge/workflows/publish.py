"""`opforge publish`. Each step ends before anything leads to it, so a run may be repeated."""

import time
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from opforge.base import files
from opforge.base.context import Context
from opforge.base.errors import BuildError, ConfigError
from opforge.base.log import Logger, counted
from opforge.package import release_note
from opforge.release import summary
from opforge.release.hosting import assets, branch, download, site
from opforge.release.hosting.assets import GitHubRelease
from opforge.release.hosting.branch import PagesBranch
from opforge.release.hosting.gh import Gh
from opforge.release.hosting.site import BuiltRelease
from opforge.release.publish import manifest, records
from opforge.release.publish.manifest import Manifest
from opforge.release.settings import PYPI_FOLDER, RECORDS_FOLDER
from opforge.release.tags import NIGHTLY

_SECONDS_TO_DEPLOY, _SECONDS_BETWEEN_LOOKS = 600, 10


def publish(folder: Path, context: Context) -> None:
    """Publishes the releases below `folder`. It runs in a clone of the project."""
    started, log, root = time.monotonic(), context.log, Path.cwd()
    _require_same_files(releases := _releases_in(folder.absolute()))
    with branch.checked_out(root, context.environ) as checkout:
        gh = Gh(checkout.folder, context)
        gh.require_public()
        releases = _make_room_for_nightlies(releases, checkout, gh, log)
        published = _add(releases, checkout.pages, gh, log)
        present = records.all_in(checkout.pages, log)
        titles = ", ".join(map(_title, published)) or "nothing"
        checkout.push(f"Publish {titles}")
        log.field("pages", f"the branch {branch.NAME}, in {branch.FOLDER}/")
        gh.request_pages_build()
    for record in published:
        _warn_if_hidden(record, present, log)
        _wait_until_served(record, context)
    _gather_for_pypi(releases, folder / PYPI_FOLDER, log)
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


def _make_room_for_nightlies(
    releases: list[BuiltRelease], checkout: PagesBranch, gh: Gh, log: Logger
) -> list[BuiltRelease]:
    """Removes the outdated ones, from the index first. Returns the releases that are not."""
    new = [item for item in releases if item.manifest["tag"] == NIGHTLY]
    if not new:
        return releases
    old = [item for item in records.all_in(checkout.pages, log) if item.get("tag") == NIGHTLY]
    nightly = GitHubRelease(gh, NIGHTLY)
    uploads = (path.name for item in new for path in site.missing_files(checkout.pages, item))
    stored = {*nightly.addresses(), *uploads}
    listed = (record["sdist"]["file"] for record in (*old, *(item.manifest for item in new)))
    oldest = site.oldest_night_to_keep(listed, stored, assets.MOST_FILES)

    def is_outdated(file_name: str) -> bool:
        return 0 < site.night_of(file_name) < oldest

    if outdated := [record for record in old if is_outdated(record["sdist"]["file"])]:
        for record in outdated:
            site.remove(checkout.pages, record, log)
        checkout.push(f"Remove {(titles := ', '.join(map(_title, outdated)))}")
        log.field("removed", titles)
    nightly.remove([*filter(is_outdated, stored)])  # and what a failed run has left
    return [i for i in releases if i not in new or not is_outdated(i.manifest["sdist"]["file"])]


def _add(releases: list[BuiltRelease], root: Path, gh: Gh, log: Logger) -> list[Manifest]:
    """The files of one tag go up together, since GitHub may seal a release once it is made."""
    published: dict[str, Manifest] = {}
    for tag in dict.fromkeys(item.manifest["tag"] for item in releases):
        own = [item for item in releases if item.manifest["tag"] == tag]
        missing = {path.name: path for item in own for path in site.missing_files(root, item)}
        addresses = GitHubRelease(gh, tag).upload(missing) if missing else {}
        log.field("uploaded", f"{counted(len(missing), 'file')} to the GitHub release {tag}")
        for item in own:
            published[_title(item.manifest)] = site.add(root, item, addresses, log)
    return [*published.values()]


def _require_same_files(releases: list[BuiltRelease]) -> None:
    """Only one file of a name is uploaded, so all that list it must agree on its hash."""
    first: dict[str, tuple[str, Path]] = {}
    for entry, path in (file for item in releases for file in item.files()):
        digest, other = first.setdefault(entry["file"], (entry["sha256"], path))
        if digest != entry["sha256"]:
            raise BuildError(
                f"{other} and {path} differ",
                fix="release each variant once, from one commit and with one version of opforge",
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


def _wait_until_served(record: Manifest, context: Context) -> None:
    """Waits for the site. Until it is served, the sdist on PyPI would compile for its users."""
    if "address" not in record:
        return
    address, deadline = record["address"], time.monotonic() + _SECONDS_TO_DEPLOY
    wanted = {wheel["sha256"] for wheel in record["wheels"]}
    context.log.progress(f"waiting for {address}")
    while time.monotonic() < deadline:
        with suppress(download.DownloadError):
            served = download.manifest_of(address, record["sdist"]["file"], context.environ)
            if served and wanted <= {wheel["sha256"] for wheel in served["wheels"]}:
                context.log.field("served", f"{address}/")
                return
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    raise BuildError(
        f"{_title(record)} is on the branch {branch.NAME}, but {address} does not serve it",
        fix=f"have GitHub Pages deploy from that branch, check that `index` is the site's address "
        f"followed by /{branch.FOLDER}, and run this again",
    )


def _gather_for_pypi(releases: list[BuiltRelease], out: Path, log: Logger) -> None:
    gathered = set()
    for item in releases:
        for entry in item.manifest.get("pypi", ()):
            site.require_intact(path := item.folder / PYPI_FOLDER / entry["file"], entry)
            if source := release_note.source_in(path):  # each folder's has only its own wheels
                release_note.add(path, source, out / path.name)
            else:
                files.copy(path, out / path.name)
            gathered.add(out / path.name)
    if gathered:
        log.field("for PyPI", summary.upload_command(gathered))


def _title(record: Manifest) -> str:
    return f"{record['name']} {record['version']}"
