"""The release sequence. Nothing reaches the output folder until every step has passed."""

import json
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from packaging.utils import InvalidName, canonicalize_name, parse_sdist_filename
from packaging.version import InvalidVersion, Version

from opforge import project as config
from opforge.base import files, log, process
from opforge.base.errors import ConfigError
from opforge.package import packing, sdist
from opforge.package.packing import Identity
from opforge.project import Project
from opforge.release import settings
from opforge.release.builders import cibuildwheel as cibw
from opforge.release.builders.container import Builder, ContainerBuilder, HostBuilder
from opforge.release.job_runner import Finished, Workshop
from opforge.release.publish import index, manifest, report, transaction
from opforge.release.settings import RECORDS_FOLDER, UNLABELLED_FOLDER, Job, Settings
from opforge.verify.contract import snapshot as contract_snapshot


@dataclass(frozen=True)
class Request:
    root: Path
    out: Path | None = None
    variants: tuple[str, ...] = ()
    builder: Literal["manylinux", "local", "host"] = "manylinux"
    engine: str | None = None
    labelled: bool = True
    nightly: bool = False
    name: str | None = None


def release(request: Request) -> None:
    started = time.monotonic()
    project = config.load(request.root)
    table = settings.read(project)
    jobs = settings.jobs(project, table, request.variants)
    _check(request, project, jobs)
    builder = _builder(request, project, table)
    out = (request.out or project.root / "wheels").resolve()
    work = project.build_root / "release"
    with (
        files.locked(work / ".lock", f"another release of {project.name}"),
        tempfile.TemporaryDirectory(prefix="opforge-") as scratch,
    ):
        files.write_if_changed(project.build_root / ".gitignore", "*\n")
        origin = manifest.describe_source(project.root, out)
        source = sdist.build(project, Path(scratch), _identity(request, project), out)
        _show_plan(source, origin, builder, jobs, out)
        index.refuse_other_bytes(source, out / _records(source))  # before an hour of compiling
        workshop = Workshop(work, source, builder, request.labelled, table.max_size_mb)
        finished = workshop.finish(jobs)
        if not request.labelled:
            _twine_check([source, *(item.wheel for item in finished)])
        published = _publish(out, source, origin, builder, finished, request.labelled)
    log.say("")
    report.show(published)
    log.say("")
    _show_next_steps(out, source, published["name"], jobs[0].label if request.labelled else None)
    log.done(f"Released {published['name']} {published['version']}", started)


def _check(request: Request, project: Project, jobs: list[Job]) -> None:
    labels = sorted({job.label for job in jobs})
    if not request.labelled and len(labels) > 1:
        raise ConfigError(
            f"without labels, the wheels of {' and '.join(labels)} would have one name",
            fix="choose one with --variant",
        )
    if request.name and not request.nightly:
        raise ConfigError("--name is for nightlies", fix="add --nightly, or edit pyproject.toml")
    if project.settings.ops:
        contract_snapshot.check(project.root / project.settings.ops)


def _builder(request: Request, project: Project, table: Settings) -> Builder:
    if request.builder == "host":
        return HostBuilder(project)
    # One image serves all variants, whichever were chosen.
    pythons = settings.build_pythons(project, table) if request.builder == "local" else []
    return ContainerBuilder(project, cibw.for_project(project, table), request.engine, pythons)


def _identity(request: Request, project: Project) -> Identity:
    try:
        canonicalize_name(request.name or project.name, validate=True)
        version = Version(packing.version(project))
    except (InvalidName, InvalidVersion) as problem:
        raise ConfigError(
            str(problem), fix="use a name like demo-nightly, a version like 1.2"
        ) from None
    if version.local:
        raise ConfigError(
            f"{project.file}: the version {version} has a label, and a release adds its own",
            fix=f"write {version.public}",
        )
    if not request.nightly:
        return Identity()
    stem = version.public.partition(".dev")[0]
    return Identity(request.name, f"{stem}.dev{datetime.now(UTC):%Y%m%d}")


def _records(source: Path) -> Path:
    return Path(RECORDS_FOLDER, source.name.removesuffix(".tar.gz"))


def _twine_check(distributions: list[Path]) -> None:
    process.capture(
        [sys.executable, "-P", "-m", "twine", "--no-color", "check", *distributions],
        failure="twine says that an index would refuse these files",
        fix="correct the readme or the [project] table",
    )


def _publish(
    out: Path,
    source: Path,
    origin: manifest.Source,
    builder: Builder,
    finished: list[Finished],
    labelled: bool,
) -> manifest.Manifest:
    name, version = parse_sdist_filename(source.name)
    folder = _records(source)
    wheels: list[manifest.Wheel] = [
        {
            **manifest.describe_file(item.wheel),
            **origin,
            "variant": item.job.label,
            "index": item.job.label if labelled else UNLABELLED_FOLDER,
            "builder": builder.description,
            "build": item.build,
            "audit": item.checks,
            "smoke": item.trials,
        }
        for item in finished
    ]
    record: manifest.Manifest = {
        "format": manifest.FORMAT,
        "name": name,
        "version": str(version),
        "sdist": manifest.describe_file(source),
        "wheels": wheels,
    }
    indexes: dict[str, list[Path]] = {} if labelled else {UNLABELLED_FOLDER: [source]}
    for item, wheel in zip(finished, wheels, strict=True):
        indexes.setdefault(wheel["index"], []).append(item.wheel)
    with transaction.changing(out) as change:
        for index_name, distributions in indexes.items():
            index.add(change, index_name, name, distributions)
        index.add_file(change, source, folder)
        record = manifest.merged(out / folder / "manifest.json", record)
        change.write(folder / "manifest.json", json.dumps(record, indent=2) + "\n")
        change.write(folder / "report.html", report.page(record))
    return record


def _show_plan(
    source: Path, origin: manifest.Source, builder: Builder, jobs: list[Job], out: Path
) -> None:
    log.say(log.paint(f"Release of {source.name}", "bold"))
    changes = ", with uncommitted changes" if origin["modified"] else ""
    log.field("commit", f"{origin['commit'] or 'none'}{changes}")
    log.field("builder", builder.description)
    for job in jobs:
        flags = " ".join(f"{name}={value}" for name, value in sorted(job.flags.items()))
        log.field(job.label, f"Python {job.python}, {job.torch}, {flags}")
    log.field("output", str(out))


def _show_next_steps(out: Path, source: Path, name: str, label: str | None) -> None:
    log.field("report", str(out / _records(source) / "report.html"))
    if label:
        command = f"pip install {name} --index-url {(out / label).as_uri()}"
        log.field("install", f"{command}  (after torch)")
    else:
        folder, stem = out / UNLABELLED_FOLDER / name, _records(source).name
        log.field("upload", f"twine upload {folder / source.name} {folder / stem}-*.whl")
