"""The published copy of an output folder. It has only the pages, which link to the files."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from opforge.base import files
from opforge.base.errors import BuildError
from opforge.base.log import Logger
from opforge.release.publish import index, manifest, records, transaction
from opforge.release.publish.manifest import FileEntry, Manifest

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


def night_of(file_name: str) -> int:
    """The date in the name of a nightly's file; 0 if it has none."""
    found = re.search(r"\.dev(\d{8})\b", file_name)
    return int(found[1]) if found else 0


def oldest_night_to_keep(listed: Iterable[str], stored: Collection[str], room: int) -> int:
    """`listed` has the files of whole nightlies, and `stored` all that need room.

    It is 0 if not even the newest fits: then nothing is given up for it.
    """
    nights = sorted({*map(night_of, listed)})[-NIGHTLIES_KEPT:]
    counts = Counter(map(night_of, stored))
    fitting = (n for n in nights if sum(c for m, c in counts.items() if not 0 < m < n) <= room)
    return next(fitting, 0)


def remove(site: Path, record: Manifest, log: Logger) -> None:
    """Takes a release off the site."""
    names = [entry["file"] for entry in record["wheels"]]
    files.remove(site / manifest.folder_of(record["sdist"]["file"]))
    with transaction.changing(site, log) as change:
        for folder in _index_folders(record):
            listed = index.listed(site / folder).items()
            index.write(change, folder, {name: item for name, item in listed if name not in names})
        records.write_front_page(change, records.all_in(site, log))


def _index_folders(record: Manifest) -> set[Path]:
    return {Path(wheel["index"], record["name"]) for wheel in record["wheels"]}


def _published(site: Path, record: Manifest) -> dict[str, FileEntry]:
    path = site / manifest.folder_of(record["sdist"]["file"]) / manifest.FILE_NAME
    earlier = manifest.read(path) if path.exists() else None
    entries = [earlier["sdist"], *earlier["wheels"]] if earlier else []
    return {entry["file"]: entry for entry in entries}
