"""The release sequence. Nothing reaches the output folder until every step has passed."""

import json
import time
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from opforge.base import files, ownership
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.base.locks import locked
from opforge.base.log import Logger
from opforge.compile.shards import Shard
from opforge.package import packing, release_note, sdist
from opforge.package.dist_info import Identity
from opforge.package.release_note import NotedWheel, WheelSource
from opforge.plan.abi import with_chosen_abi
from opforge.project import metadata, requirements, work_folders
from opforge.project.loading import load
from opforge.project.model import Project
from opforge.release import pypi, settings, summary, tags, variants
from opforge.release.builders import cibuildwheel
from opforge.release.builders.container import ContainerBuilder
from opforge.release.builders.host import HostBuilder
from opforge.release.builders.interface import Builder
from opforge.release.job_runner import FinishedJob, JobRunner
from opforge.release.jobs import Job, build_pythons, plan_jobs
from opforge.release.publish import index, manifest, report
from opforge.release.publish.publication import publish
from opforge.release.settings import PYPI_FOLDER, ReleaseSettings
from opforge.toolchain import accelerators, platforms
from opforge.verify.contract import snapshot
from opforge.workflows.cross_builder import CrossBuilder
from opforge.workflows.routes import route_of


@dataclass(frozen=True)
class ReleaseRequest:
    root: Path
    out: Path | None = None
    variants: tuple[str, ...] = ()
    builder: Literal["manylinux", "local", "host"] = "manylinux"
    engine: str | None = None
    labelled: bool = True
    nightly: bool = False
    name: str | None = None
    tag: str | None = None
    platforms: tuple[str, ...] = ()
    only_list: Literal["variants", "platforms"] | None = None
    shard: str | None = None


def release(request: ReleaseRequest, context: Context) -> None:
    started, environ, output = time.monotonic(), context.environ, context.log
    context = context._replace(log=output.aside()) if request.only_list else context
    log, shard = context.log, None if request.shard is None else Shard.parse(request.shard)
    project = work_folders.with_writable_folders(load(request.root), environ)
    choices = accelerators.read_flags(project, {}, "command line", context)
    project = with_chosen_abi(project, choices)
    project, shipped = route_of(project.root).for_release(project, request.nightly, context)
    table = settings.read(project)
    table = replace(table, platforms=request.platforms or _testable_platforms(table.platforms, log))
    jobs = plan_jobs(project, table, request.variants, context)
    _check(request, project, table, jobs, log)
    builder = CrossBuilder(_builder(request, project, table, context), context)
    out = (request.out or project.root / "wheels").resolve()
    work = project.build_root / "release"
    with (
        locked(work / ".lock", f"another release of {project.name}", log),
        files.scratch_folder() as scratch,
    ):
        ownership.create(project.build_root / ".gitignore", "*\n")
        revision = manifest.describe_revision(project.root, out, environ)
        identity = _identity(request, project, environ)
        source = sdist.build(project, scratch, identity, context, out, shipped=shipped)
        if request.tag:
            tags.check(request.tag, source, revision, project.root, environ)
        if request.only_list:
            names = (job.cross if request.only_list == "platforms" else job.label for job in jobs)
            output.data(json.dumps([*dict.fromkeys(filter(None, names))]))
            return
        summary.show_plan(source, revision, builder, jobs, out, log)
        # Before the long builds.
        index.refuse_other_bytes(source, out / manifest.folder_of(source.name))
        runner = JobRunner(work, source, builder, request.labelled, table.max_size_mb, context)
        if shard:
            runner.compile_share(jobs, str(shard), shard.report)
            log.done(shard.report, started)
            return
        finished = runner.finish(jobs)
        is_final = request.labelled and not request.nightly
        for_pypi = pypi.files(source, finished, context.environ) if is_final else ()
        if for_pypi and table.address and jobs[0].is_tied_to_torch:
            wheels_at = _wheel_source(project, table.address, finished, context)
            for_pypi = (_with_note(source, wheels_at, out),)
        if not request.labelled:
            pypi.check([source, *(item.wheel for item in finished)], table.max_size_mb, environ)
        elif request.tag and for_pypi:
            pypi.check(for_pypi, table.max_size_mb, environ)
        published = publish(
            out,
            source,
            finished,
            revision=revision,
            builder=builder.description,
            labelled=request.labelled,
            log=log,
            tag=tags.NIGHTLY if request.nightly else request.tag,
            address=table.address,
            for_pypi=for_pypi,
        )
    log.say("")
    report.show(published, log)
    log.say("")
    label = jobs[0].label if request.labelled else None
    summary.show_next_steps(out, published, label, log)
    log.done(f"Released {published['name']} {published['version']}", started)


def _testable_platforms(names: tuple[str, ...], log: Logger) -> tuple[str, ...]:
    """The project's list has to serve every machine that releases it."""
    host = platforms.host()
    beyond = [p.name for p in platforms.ALL if p.name in names and not p.can_be_emulated_on(host)]
    for name in beyond:
        log.warn(f"{name} is left out, because this processor cannot test its wheels")
    return tuple(name for name in names if name not in beyond)


def _check(
    request: ReleaseRequest, project: Project, table: ReleaseSettings, jobs: list[Job], log: Logger
) -> None:
    labels = sorted({job.label for job in jobs})
    if not request.labelled and len(labels) > 1:
        raise ConfigError(
            f"without labels, the wheels of {' and '.join(labels)} would have one name",
            fix="choose one with --variant",
        )
    for job in jobs if request.builder != "host" else ():
        if job.toolkit and not (job.toolkit.is_fetched or job.image):
            toolkit = f"{job.toolkit.accelerator.title} {job.toolkit.version}"
            raise ConfigError(
                f"the variant {job.variant} needs {toolkit}, which opforge cannot fetch",
                fix="set its `image` to a manylinux image that has it, or pass --builder host",
            )
    if request.name and not request.nightly:
        raise ConfigError("--name is for nightlies", fix="add --nightly, or edit pyproject.toml")
    has_default_torch = any(job.is_tied_to_torch and not job.listed_torches for job in jobs)
    if has_default_torch and not project.settings.build_torch:
        default = requirements.torch(project)
        problem = ConfigError(
            f"{project.name} names no torch to release for, and the default is only {default}",
            fix=f'list the versions under [{settings.TABLE}], as in torch = ["2.12", "2.13"]',
        )
        if request.tag:
            raise problem
        log.warn(str(problem))
    if request.tag and request.labelled and jobs[0].is_tied_to_torch and not table.index:
        log.warn(
            f"`pip install {project.name}` will compile, since its sdist cannot find these wheels\n"
            f"  fix: set `index` under [{settings.TABLE}] to the address where they are published"
        )
    if project.settings.ops:
        snapshot.check(project.root / project.settings.ops, log)


def _wheel_source(
    project: Project, address: str, finished: list[FinishedJob], context: Context
) -> WheelSource:
    """How the sdist finds its wheels, which are tied to a torch and so not on PyPI."""
    options = {*accelerators.built_in_flags().for_project(project).options} - {"MAX_JOBS"}
    wheels = [
        NotedWheel(
            file=item.wheel.name,
            sha256=files.sha256(item.wheel),
            build=item.record._replace(files=()).as_json(),
            options=release_note.digests({n: v for n, v in item.job.flags.items() if n in options}),
        )
        for item in finished
    ]
    with_code = [item.name for item in variants.accelerators_with_code(project, context)]
    return WheelSource(address, with_code, project.variables_read, wheels)


def _with_note(source: Path, wheels_at: WheelSource, out: Path) -> Path:
    """A copy of the sdist that vouches for these wheels, and for earlier ones in `out`."""
    noted, earlier = source.parent / PYPI_FOLDER / source.name, out / PYPI_FOLDER / source.name
    if earlier.exists():
        files.copy(earlier, noted)
    release_note.add(source, wheels_at, noted)
    return noted


def _builder(
    request: ReleaseRequest, project: Project, table: ReleaseSettings, context: Context
) -> Builder:
    if request.builder == "host":
        return HostBuilder(project, context)
    # One image serves all variants, whichever were chosen.
    pythons = build_pythons(project, table) if request.builder == "local" else []
    its_settings = cibuildwheel.for_project(project, table)
    return ContainerBuilder(project, its_settings, request.engine, pythons, context)


def _identity(request: ReleaseRequest, project: Project, environ: Environ) -> Identity:
    try:
        canonicalize_name(request.name or project.name, validate=True)
        version = Version(packing.version(project, environ))
    except (InvalidName, InvalidVersion) as problem:
        raise ConfigError(
            str(problem), fix="use a name like demo-nightly, a version like 1.2"
        ) from None
    is_from_git = metadata.scm_settings(project.document) is not None
    if version.local and is_from_git and not (request.labelled or request.nightly):
        raise ConfigError(
            f"git gives the version {version}, whose local part PyPI would refuse",
            fix="commit your changes, and tag that commit",
        )
    if version.local and not is_from_git:
        raise ConfigError(
            f"{project.file}: the version {version} has a label, and a release adds its own",
            fix=f"write {version.public}",
        )
    if not request.nightly:
        return Identity()
    stem = version.public.partition(".dev")[0]
    return Identity(request.name, f"{stem}.dev{datetime.now(timezone.utc):%Y%m%d}")
