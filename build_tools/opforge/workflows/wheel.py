"""`opforge wheel`, and the wheels and sdists that pip and other front ends ask for."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opforge.base import files
from opforge.base.context import Context
from opforge.base.errors import CompileError, ConfigError
from opforge.base.log import Logger, some
from opforge.package import git_version, packing, resolvers, sdist, submodules
from opforge.package.dist_info import Identity
from opforge.package.placement import Placement
from opforge.package.wheel import members_of, metadata_of
from opforge.plan import checks
from opforge.plan.model import BuildPlan
from opforge.project.loading import load, load_settings
from opforge.project.model import Project
from opforge.toolchain import platforms
from opforge.workflows import setup_py
from opforge.workflows.building import (
    BuildRequest,
    compile_plan,
    is_setup_py,
    plan_without_building,
    planned_build,
)


def build_wheel(
    request: BuildRequest, out: Path | None, identity: Identity, context: Context
) -> Path:
    """`{variant}` in `out` stands for cpu, cu130 and the like."""
    from opforge.verify.loading import packed  # with pyelftools, which an sdist does without

    if request.platform == platforms.host().name:
        request = request._replace(platform=None)
    if request.platform:
        platforms.named(request.platform)
        checks.refuse_for_other_platform(load_settings(request.root), request.platform)
    if is_setup_py(request.root):
        with setup_py.started(request, "wheel", context) as build:
            return build.wheel(out, identity)
    started, environ = time.monotonic(), context.environ
    with planned_build(request, "wheel", context) as plan:
        project = plan.project
        pattern = str(out or project.root / "wheels" / "{variant}")
        folder = Path(pattern.replace("{variant}", plan.variant))
        if not files.is_writable(folder.absolute()):
            raise ConfigError(f"cannot write to {folder}", fix="name another folder with --out")
        # First, because a source may include the version file.
        if identity.version:
            git_version.write_files(project, identity.version, environ)
        identity = packing.with_git_version(project, identity, environ)
        placement = Placement(project)
        with _naming_the_platform_in_errors(request.platform):
            built = compile_plan(plan, placement.paths, request, context)
        placed = placement.paths_not_to_pack(built.source_digests, environ)
        members = members_of(plan, built, placed, identity, context)
        if request.platform:
            members = packed.without_foreign_binaries(plan, members, context.log)
        if request.platform == platforms.ANY:
            _warn_of_what_needs_compiled_code(load_settings(request.root), context.log)
        packed.check(plan, members, context)
        metadata = metadata_of(plan, identity, environ)
        wheel = packing.pack(project, metadata, members, plan.wheel_tag, folder, environ)
        if "dependencies" in project.document["project"] or project.settings.protos:
            resolvers.warn_of_static_lists(project, metadata.requirements, context.log)
    work = built.summary() or "nothing compiled"
    context.log.done(f"Built {wheel} ({wheel.stat().st_size / 1e6:.1f} MB; {work})", started)
    return wheel


@contextmanager
def _naming_the_platform_in_errors(name: str | None) -> Iterator[None]:
    """What builds for this machine and fails for another is seldom a matter of installing it."""
    try:
        yield
    except CompileError as problem:
        if name:
            problem.fix = (
                f"if it is not for {name}, guard it with #if, or move its file or option under "
                f'add-when."!{name}"; otherwise {problem.fix}'
            )
        raise


def _warn_of_what_needs_compiled_code(project: Project, log: Logger) -> None:
    from opforge.codegen.operators import backends, spec

    if modules := [name for name, item in project.settings.libraries.items() if item.python_module]:
        log.warn(
            f"this wheel has no compiled code, so an import of {some(modules)} will fail; "
            'import it only if build_info()["libraries"] is not empty'
        )
    ops = project.settings.ops
    serving = {backends.CPU, backends.COMPOSITE, backends.FALLBACK}
    operators = spec.load(project.root / ops).operators if ops else ()
    if names := [op.schema.full_name for op in operators if serving.isdisjoint(op.python_kernels)]:
        log.warn(
            f"this wheel has no compiled code, so a call of {some(names)} will raise; "
            f"give each a kernel in Python, as `fallback: MODULE:FUNCTION` in {ops}"
        )
    elif not ops and project.settings.libraries:
        log.warn("this wheel has no compiled code, and no ops.yaml to define operators from")


def prepare_metadata(
    request: BuildRequest, out: Path, identity: Identity, context: Context
) -> Path:
    """The .dist-info folder of the wheel that `build_wheel` would give."""
    if is_setup_py(request.root):
        with setup_py.started(request, "wheel", context) as build:
            return build.write_metadata(out, identity)
    plan = plan_without_building(request, context, "wheel")
    identity = packing.with_git_version(plan.project, identity, context.environ)
    return write_metadata(plan, identity, out, context)


def write_metadata(plan: BuildPlan, identity: Identity, out: Path, context: Context) -> Path:
    metadata = metadata_of(plan, identity, context.environ)
    resolvers.warn_of_static_lists(plan.project, metadata.requirements, context.log)
    return packing.write_dist_info(plan.project, metadata, plan.wheel_tag, out, context.environ)


def build_sdist(root: Path, out: Path, identity: Identity, context: Context) -> Path:
    try:
        project = load(root)
    except ConfigError:  # the files that it misses may be a submodule's
        submodules.require_needed(load(root, check_files=False), context)
        raise
    return sdist.build(project, out, identity, context)


def sdist_of_setup_py(request: BuildRequest, out: Path, context: Context) -> Path:
    with setup_py.started(request, "wheel", context) as build:
        made = build.runner.sdist()
        files.copy(made, out / made.name)
    return out / made.name
