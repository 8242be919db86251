"""The route of a project that `[tool.opforge]` describes. `routes.py` describes the functions.

What a no-op does not need is imported where it is used, because start-up is most of its time.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from opforge.base.context import Context, Environ
from opforge.base.errors import CompileError, ConfigError
from opforge.base.log import Logger, some
from opforge.base.ownership import Remover
from opforge.compile import engine
from opforge.compile.result import BuildResult
from opforge.compile.shards import Shard
from opforge.inputs.probe_cache import Findings, ProbeCache
from opforge.package import contents, editable, git_version, other_pythons
from opforge.package.placement import Placement
from opforge.plan import checks
from opforge.plan.abi import abi_of, with_chosen_abi
from opforge.plan.model import BuildPlan, Purpose
from opforge.plan.planning import make_plan
from opforge.project.loading import load, load_settings
from opforge.project.model import Project
from opforge.toolchain import accelerators, platforms, survey, target_choice
from opforge.toolchain.target import Target
from opforge.workflows import building
from opforge.workflows.building import BuildRequest, InPlace

if TYPE_CHECKING:
    from opforge.package.dist_info import Identity
    from opforge.package.packing import Metadata


def plan(request: BuildRequest, context: Context, purpose: Purpose = "rebuild") -> BuildPlan:
    with building.naming_empty_submodules(request.root, context):
        project = load(request.root)
    _check_operators(project)
    return _plan(request, project, purpose, target_choice.target_without_installing, context)


@contextmanager
def in_place(request: BuildRequest, context: Context) -> Iterator[InPlace]:
    with _planned_build(request, "rebuild", context) as plan:
        version = git_version.as_of_last_commit(plan.project, context.environ)
        built, placed = _build_in_place(plan, request, context)
        pack_link = partial(_pack_link, plan, version, context=context)
        yield InPlace(
            plan, built.timeline.summary(placed), editable.path_file_text(plan, version), pack_link
        )


def build_wheel(
    request: BuildRequest, out: Path | None, identity: "Identity", context: Context
) -> Path:
    from opforge.compile.cmake.checks import refuse_unportable_code
    from opforge.package import every_python, packing, resolvers
    from opforge.package.wheel import members_of
    from opforge.verify.loading import packed

    written = load_settings(request.root)  # a plan for `any` has lost the libraries
    if request.platform:
        choices = accelerators.read_flags(written, request.flags, request.flags_origin, context)
        checks.refuse_for_other_platform(with_chosen_abi(written, choices), request.platform)
    started, environ = time.monotonic(), context.environ
    with _planned_build(request, "wheel", context) as plan:
        project, folder = plan.project, building.wheel_folder(plan, out)
        # First, because a source may include the version file.
        is_unwritten = identity.version or project.stand_in
        identity = packing.with_git_version(project, identity, environ)
        if identity.version and is_unwritten:
            git_version.write_files(project, identity.version, environ)
        metadata, dist_info = _metadata(plan, identity, environ)
        placement = Placement(project)
        with _naming_the_platform_in_errors(request.platform):
            built = _compile(plan, request, context)
        refuse_unportable_code(plan, environ)
        placed = placement.paths_not_to_pack(built.source_digests, environ)
        tags = "-".join(plan.wheel_tag)
        plan, made = every_python.widened(
            plan, built.files, lambda: contents.written(project, placed)
        )
        members = members_of(plan, built._replace(files=made), placed, metadata.identity, context)
        if request.platform:
            members = packed.without_foreign_binaries(plan, members, context.log)
        if request.platform == platforms.ANY:
            _warn_of_what_needs_compiled_code(written, context.log)
        packed.check(plan, members, written.settings.libraries, context)
        members, tags = every_python.retagged(plan, members | dist_info, tags)
        wheel = building.write_wheel(plan, members, tags, folder, context)
        if "dependencies" in project.document["project"] or project.settings.protos:
            resolvers.warn_of_static_lists(project, metadata.requirements, context.log)
    building.report_wheel(wheel, plan, built.timeline.summary(), started, context.log)
    return wheel


def compile_shard(request: BuildRequest, shard: Shard, context: Context) -> str:
    with _planned_build(request, "wheel", context) as plan:
        timeline = engine.compile_shard(plan, shard, context, explain=request.explain)
        building.show_timings(request, plan, timeline, context.log)
        return timeline.summary()


def write_metadata(
    request: BuildRequest, purpose: Purpose, identity: "Identity", out: Path, context: Context
) -> Path:
    from opforge.package import dist_info, resolvers

    planned, environ = plan(request, context, purpose), context.environ
    project = planned.project
    if purpose == "rebuild":
        identity = replace(identity, version=git_version.as_of_last_commit(project, environ))
    metadata, members = _metadata(planned, identity, environ)
    resolvers.warn_of_static_lists(project, metadata.requirements, context.log)
    return dist_info.write(members, out)


def build_sdist(request: BuildRequest, out: Path, identity: "Identity", context: Context) -> Path:
    from opforge.package import sdist, submodules

    try:
        project = load(request.root)
    except ConfigError:  # the files that it misses may be a submodule's
        submodules.require_needed(load(request.root, check_files=False), context)
        raise
    return sdist.build(project, out, identity, context)


def for_release(project: Project, is_nightly: bool, context: Context) -> tuple[Project, list[str]]:
    return project, []


def last_built(project: Project) -> tuple[Project, list[str]]:
    return project, contents.last_read(project)


@contextmanager
def _planned_build(
    request: BuildRequest, purpose: Purpose, context: Context
) -> Iterator[BuildPlan]:
    """Yields the plan, and holds the project's lock until the block ends."""
    with building.locked_project(request, purpose, context) as project:
        plan = _plan(request, project, purpose, target_choice.target_installing_if_needed, context)
        building.announce_plan(plan, context.log)
        yield plan


def _plan(
    request: BuildRequest,
    project: Project,
    purpose: Purpose,
    choose_target: Callable[[Project, str | None, Context, ProbeCache], Target],
    context: Context,
) -> BuildPlan:
    cache = ProbeCache(project.build_root)
    choices = accelerators.read_flags(project, request.flags, request.flags_origin, context)
    choices = choices._replace(is_for_this_machine=request.is_for_this_machine)
    project, python = with_chosen_abi(project, choices), request.python
    if request.platform and not isinstance(python, Target):
        from opforge.toolchain import cross

        wanted = cross.CrossRequest(request.platform, python, request.python_version)
        return make_plan(*cross.prepare(project, choices, wanted, context, cache), purpose)
    compilers = survey.find_compilers(project, context.environ, cache)  # before torch's download
    target = (
        python if isinstance(python, Target) else choose_target(project, python, context, cache)
    )
    toolchain = survey.survey(project, choices, target, compilers, context.environ, cache)
    return make_plan(project, choices, toolchain, purpose)


def _metadata(
    plan: BuildPlan, identity: "Identity", environ: Environ
) -> tuple["Metadata", contents.Contents]:
    """With the .dist-info folder that it becomes."""
    from opforge.package import packing, resolvers
    from opforge.package.wheel import metadata_of
    from opforge.project import other_backends

    project = plan.project
    other_backends.refuse_dropped_metadata(project.file, project.document)
    metadata = metadata_of(plan, packing.with_git_version(project, identity, environ), environ)
    members = packing.dist_info_of(project, metadata, plan.wheel_tag, environ)
    resolvers.refuse_uninstallable(members, "-".join(plan.wheel_tag), plan.target)
    return metadata, members


def _compile(plan: BuildPlan, request: BuildRequest, context: Context) -> BuildResult:
    project = plan.project
    if project.settings.ops:  # the ninja edge would find a mistake too, but not as a ConfigError
        ops_yaml = str(project.root / project.settings.ops)

        def check() -> Findings:
            _check_operators(project)
            return Findings({}, [ops_yaml])

        ProbeCache(project.build_root).get((ops_yaml, plan.abi), check)
    built = engine.build(plan, context, explain=request.explain)
    building.show_timings(request, plan, built.timeline, context.log)
    if project.settings.cmake:
        from opforge.compile.cmake.checks import refuse_empty_libraries

        refuse_empty_libraries(plan)
    return built


def _check_operators(project: Project) -> None:
    if project.settings.ops:
        from opforge.codegen.operators import spec  # with PyYAML, which a no-op does without

        spec.load(project.root / project.settings.ops, abi_of(project))


def _build_in_place(
    plan: BuildPlan, request: BuildRequest, context: Context
) -> tuple[BuildResult, int]:
    """Also returns how many files beside the sources changed."""
    project, log = plan.project, context.log
    placement = Placement(project)
    built = _compile(plan, request, context)
    spared, wanted = other_pythons.leave_room(plan, placement.paths)
    wanted |= contents.generated(plan, built, placement.paths)
    wanted |= contents.freshness_guard(plan, built)
    inputs = (project.root / name for name in built.source_digests)
    changed = placement.update(wanted, spared, Remover(project.root, context.environ, inputs), log)
    for path in changed if request.explain else ():
        action = "place" if path.exists() else "remove"
        reason = "it differs from the build's" if path.exists() else "it is no longer produced"
        log.say(f"  {action} {path.relative_to(project.root)}: {reason}")
    return built, len(changed)


def _pack_link(plan: BuildPlan, version: str | None, out: Path, context: Context) -> Path:
    from opforge.package.dist_info import Identity
    from opforge.package.wheel import metadata_of, pack_editable

    metadata = metadata_of(plan, Identity(version=version), context.environ)
    return pack_editable(plan, metadata, out, context.environ)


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
