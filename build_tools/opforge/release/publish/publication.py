"""Adds one version's wheels, sdist, manifest and report to the output folder, all at once."""

from pathlib import Path

from packaging.utils import parse_sdist_filename

from opforge.base.errors import ConfigError
from opforge.base.log import Logger
from opforge.package import wheel_reader
from opforge.release.job_runner import FinishedJob
from opforge.release.publish import index, manifest, records, transaction
from opforge.release.publish.manifest import Manifest, Revision, WheelEntry
from opforge.release.settings import PYPI_FOLDER, UNLABELLED_FOLDER
from opforge.verify import sizes


def publish(
    out: Path,
    sdist: Path,
    finished: list[FinishedJob],
    *,
    revision: Revision,
    builder: str,
    labelled: bool,
    log: Logger,
    tag: str | None = None,
    address: str | None = None,
    for_pypi: tuple[Path, ...] = (),
) -> Manifest:
    """Adds a release to `out`, and returns its manifest, with this version's earlier wheels."""
    name, version = parse_sdist_filename(sdist.name)
    folder = manifest.folder_of(sdist.name)
    indexes: dict[str, list[Path]] = {} if labelled else {UNLABELLED_FOLDER: [sdist]}
    wheels = []
    for item in finished:
        index_name = item.job.label if labelled else UNLABELLED_FOLDER
        indexes.setdefault(index_name, []).append(item.wheel)
        wheels.append(_describe(item, index_name, revision, builder, log))
    record: Manifest = {
        "format": manifest.FORMAT,
        "name": name,
        "version": str(version),
        "sdist": manifest.describe_file(sdist),
        "wheels": wheels,
    }
    if tag:
        record["tag"] = tag
    if address:
        record["address"] = address
    if for_pypi:
        record["pypi"] = [*map(manifest.describe_file, for_pypi)]
    with transaction.changing(out, log) as change:
        for index_name, distributions in indexes.items():
            index.add(change, index_name, name, distributions)
        index.add_file(change, sdist, folder)
        for file in for_pypi:
            if file.name == sdist.name:  # its note gains each variant's wheels
                change.copy(file, Path(PYPI_FOLDER, file.name))
            else:
                index.add_file(change, file, Path(PYPI_FOLDER))
        return records.add(change, record, log)


def _describe(
    item: FinishedJob, index_name: str, revision: Revision, builder: str, log: Logger
) -> WheelEntry:
    with wheel_reader.opened(item.wheel) as opened:
        metadata = opened.headers("METADATA")
    for field in ("Requires-Dist", "Project-URL", "Home-page", "Download-URL"):
        for text in filter(log.redacted.found_in, metadata.get_all(field, ())):
            raise ConfigError(
                f"{item.wheel.name} would publish a credential in {field}: {text}",
                fix="take it out of the metadata; pip and git can log in through ~/.netrc",
            )
    return {
        **manifest.describe_file(item.wheel),
        **revision,
        "variant": item.job.label,
        "index": index_name,
        "builder": item.cross_builder or builder,
        "build": {key: value for key, value in item.record.as_json().items() if key != "files"},
        "audit": item.audit_checks,
        "smoke": [test.as_json() for test in item.smoke_tests],
        "requires_python": metadata.get("Requires-Python", ""),
        "libraries": {found.member: found.by_part for found in sizes.of_libraries(item.wheel)},
    }
