"""What a release says on the terminal when it starts, and when it has ended."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from opforge.base.log import Logger
from opforge.release.builders.interface import Builder
from opforge.release.jobs import Job
from opforge.release.publish import manifest
from opforge.release.settings import PYPI_FOLDER, UNLABELLED_FOLDER


def show_plan(
    source: Path,
    revision: manifest.Revision,
    builder: Builder,
    jobs: list[Job],
    out: Path,
    log: Logger,
) -> None:
    log.heading(f"Release of {source.name}")
    changes = ", with uncommitted changes" if revision["modified"] else ""
    log.field("commit", f"{revision['commit'] or 'none'}{changes}")
    log.field("builder", builder.description)
    for job in jobs:
        flags = " ".join(f"{name}={value}" for name, value in sorted(job.flags.items()))
        where = f"{job.cross}, " if job.cross else ""
        log.field(job.label, f"{where}Python {job.python}, {job.torch}, {flags}")
    log.field("output", str(out))


def show_next_steps(
    out: Path, published: manifest.Manifest, label: str | None, log: Logger
) -> None:
    name, sdist_name = published["name"], published["sdist"]["file"]
    records = manifest.folder_of(sdist_name)
    log.field("report", str(out / records / "report.html"))
    if label:
        command = f"pip install {name} --index-url {(out / label).as_uri()}"
        log.field("install", f"{command}  (after torch)")
    else:
        folder = out / UNLABELLED_FOLDER / name
        wheels = folder.glob(f"{records.name}-*.whl")
        log.field("upload", upload_command([folder / sdist_name, *wheels]))
    if uploads := [out / PYPI_FOLDER / item["file"] for item in published.get("pypi", ())]:
        log.field("for PyPI", upload_command(uploads))


def upload_command(paths: Iterable[Path]) -> str:
    """A wheel with no compiled code goes last: it must not stand in for one that PyPI refuses."""
    ordered = sorted(paths, key=lambda path: (path.name.endswith("-any.whl"), path))
    return shlex.join(["twine", "upload", *map(str, ordered)])
