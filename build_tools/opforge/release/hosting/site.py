"""The published copy of an output folder. It has only the pages, which link to the files."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from opforge.base import files
from opforge.base.errors import BuildError
from opforge.base.log import Logger
from opforge.release.publish import index, manifest, records, transaction
from opforge.release.publish.manifest import FileEntry, Manifest
from opforge.release.tags import NIGHTLY

NIGHTLIES_KEPT = 14


class BuiltRelease(NamedTuple):
    """One version in one output folder. Other folders may hold other variants of it."""

    folder: Path
    manifest: Manifest

    def files(self) -> Iterator[tuple[FileEntry, Path]]:
        record, sdist = self.manifest, self.manifest["sdist"]
        yield sdist, self.folder / manifest.folder_of(sdist["file"]) / sdist["file"]
        for wheel in record["wheels"]:
            yield wheel, self.folder / wheel["index"] / record["name"] / wheel["file"]


def missing_files(site: Path, built: BuiltRelease) -> list[Path]:
    """Those that the site does not list yet, each wheel with its metadata."""
    known, missing = _published(site, built.manifest), []
    for entry, path in built.files():
        require_intact(path, entry)
        earlier = known.get(entry["file"])
        if earlier and earlier["sha256"] != entry["sha256"]:
            raise index.already_published(entry["file"])
        if earlier is None or "url" not in earlier:
            missing += [path, *([Path(f"{path}.metadata")] if path.suffix == ".whl" else [])]
    return missing


def require_intact(path: Path, entry: FileEntry) -> None:
    if not path.is_file() or files.sha256(path) != entry["sha256"]:
        raise BuildError(
            f"{path} is missing, or is not the file that was released",
            fix="run the release again into an empty folder",
        )


def add(site: Path, built: BuiltRelease, uploaded: Mapping[str, str], log: Logger) -> Manifest:
    """Lists a release on the site. `uploaded` has the addresses of the files that were missing."""
    record, known = built.manifest, _published(site, built.manifest)
    addresses = {**uploaded, **{name: item["url"] for name, item in known.items() if "url" in item}}
    for entry, _ in built.files():
        entry["url"] = addresses[entry["file"]]
    own = {entry["file"] for entry, _ in built.files()}
    with transaction.changing(site, log) as change:
        for folder in _index_folders(record):
            listed = index.listed(built.folder / folder).items()
            added = {name: item | {"url": addresses[name]} for name, item in listed if name in own}
            index.write(change, folder, index.listed(site / folder) | added)
        return records.add(change, record, log)


def outdated_nightlies(manifests: list[Manifest]) -> list[Manifest]:
    nightlies = [item for item in manifests if item.get("tag") == NIGHTLY]
    dates = sorted({Version(item["version"]).dev or 0 for item in nightlies})
    return [item for item in nightlies if Version(item["version"]).dev in dates[:-NIGHTLIES_KEPT]]


def remove(site: Path, record: Manifest, log: Logger) -> list[str]:
    """Takes a release off the site, and returns the names of the files that it listed."""
    names = [entry["file"] for entry in (record["sdist"], *record["wheels"])]
    files.remove(site / manifest.folder_of(record["sdist"]["file"]))
    with transaction.changing(site, log) as change:
        for folder in _index_folders(record):
            listed = index.listed(site / folder).items()
            index.write(change, folder, {name: item for name, item in listed if name not in names})
        records.write_front_page(change, records.all_in(site, log))
    return [*names, *(f"{name}.metadata" for name in names)]


def _index_folders(record: Manifest) -> set[Path]:
    return {Path(wheel["index"], record["name"]) for wheel in record["wheels"]}


def _published(site: Path, record: Manifest) -> dict[str, FileEntry]:
    path = site / manifest.folder_of(record["sdist"]["file"]) / manifest.FILE_NAME
    earlier = manifest.read(path) if path.exists() else None
    entries = [earlier["sdist"], *earlier["wheels"]] if earlier else []
    return {entry["file"]: entry for entry in entries}
