"""Writes a version's manifest and report, and the front page that lists all versions."""

import json
from collections.abc import Sequence
from pathlib import Path

from opforge.base.errors import BuildError
from opforge.base.log import Logger
from opforge.release.publish import front_page, manifest, report
from opforge.release.publish.manifest import Manifest
from opforge.release.publish.markup import GENERATOR
from opforge.release.publish.transaction import Transaction


def add(change: Transaction, new: Manifest, log: Logger) -> Manifest:
    """Writes a version's records, and returns its manifest, merged with any earlier one."""
    folder = manifest.folder_of(new["sdist"]["file"])
    record = manifest.merged(change.root / folder / manifest.FILE_NAME, new)
    change.write(folder / manifest.FILE_NAME, json.dumps(record, indent=2) + "\n")
    change.write(folder / "report.html", report.page(record))
    others = [
        item for item in all_in(change.root, log) if item["sdist"]["file"] != new["sdist"]["file"]
    ]
    write_front_page(change, [*others, record])
    return record


def all_in(root: Path, log: Logger) -> list[Manifest]:
    found = []
    for path in manifest.stored_in(root):
        try:
            found.append(manifest.read(path))
        except BuildError as problem:
            log.warn(f"the front page leaves out a version: {problem}")
    return found


def write_front_page(change: Transaction, manifests: Sequence[Manifest]) -> None:
    """Writes the front page, unless someone else wrote the one that is there."""
    page = change.root / front_page.FILE
    if not page.exists() or GENERATOR.encode() in page.read_bytes():
        change.write(front_page.FILE, front_page.page(manifests))
