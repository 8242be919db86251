"""Adds one version's wheels, sdist, manifest and report to the output folder, all at once."""

import json
from pathlib import Path

from packaging.utils import parse_sdist_filename

from opforge.base.log import Logger
from opforge.release.job_runner import FinishedJob
from opforge.release.publish import index, manifest, report, transaction
from opforge.release.publish.manifest import Manifest, Revision, WheelEntry
from opforge.release.settings import RECORDS_FOLDER, UNLABELLED_FOLDER


def records_folder(sdist: Path) -> Path:
    """Where this version's sdist, manifest and report lie, relative to the output folder."""
    return Path(RECORDS_FOLDER, sdist.name.removesuffix(".tar.gz"))


def publish(
    out: Path,
    sdist: Path,
    finished: list[FinishedJob],
    *,
    revision: Revision,
    builder: str,
    labelled: bool,
    log: Logger,
) -> Manifest:
    """Returns the manifest, which includes what earlier runs published of this version."""
    name, version = parse_sdist_filename(sdist.name)
    folder = records_folder(sdist)
    indexes: dict[str, list[Path]] = {} if labelled else {UNLABELLED_FOLDER: [sdist]}
    wheels = []
    for item in finished:
        index_name = item.job.label if labelled else UNLABELLED_FOLDER
        indexes.setdefault(index_name, []).append(item.wheel)
        wheels.append(_describe(item, index_name, revision, builder))
    record: Manifest = {
        "format": manifest.FORMAT,
        "name": name,
        "version": str(version),
        "sdist": manifest.describe_file(sdist),
        "wheels": wheels,
    }
    with transaction.changing(out, log) as change:
        for index_name, distributions in indexes.items():
            index.add(change, index_name, name, distributions)
        index.add_file(change, sdist, folder)
        record = manifest.merged(out / folder / "manifest.json", record)
        change.write(folder / "manifest.json", json.dumps(record, indent=2) + "\n")
        change.write(folder / "report.html", report.page(record))
    return record


def _describe(item: FinishedJob, index_name: str, revision: Revision, builder: str) -> WheelEntry:
    return {
        **manifest.describe_file(item.wheel),
        **revision,
        "variant": item.job.label,
        "index": index_name,
        "builder": builder,
        "build": {key: value for key, value in item.record.as_json().items() if key != "files"},
        "audit": item.audit_checks,
        "smoke": [test.as_json() for test in item.smoke_tests],
    }
