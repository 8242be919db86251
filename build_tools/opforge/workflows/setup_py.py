"""The route of a project whose setup.py says what to build. `routes.py` describes the functions."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from opforge import runtime
from opforge.base import files
from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.base.ownership import Remover
from opforge.compile.result import digests_below
from opforge.compile.shards import Shard
from opforge.inputs.probe_cache import ProbeCache
from opforge.package import contents, editable, leftovers, record
from opforge.package.contents import Contents
from opforge.plan import report
from opforge.plan.abi import with_chosen_abi
from opforge.plan.model import BuildPlan, Library, Linking, Purpose, Recipe
from opforge.project import requirements
from opforge.project.model import SCIKIT_BUILD, Project
from opforge.project.prebuilt import is_library
from opforge.setup_py import planning
from opforge.setup_py.build import SetupBuild
from opforge.setup_py.failures import SetupFailedError
from opforge.setup_py.machine import read_flags, switch_variables
from opforge.setup_py.outputs import only_file
from opforge.toolchain import target_choice
from opforge.toolchain.target import Target
from opforge.workflows import building
from opforge.workflows.building import BuildRequest, InPlace

if TYPE_CHECKING:
    from opforge.package.dist_info import Identity

_LAST_BUILT, _FORMAT = "setup-py.json", 1


def plan(request: BuildRequest, context: Context) -> BuildPlan:
    with _started(request, "rebuild", context._replace(log=context.log.aside())) as build:
        return planning.completed(build.plan, build.description())


@contextmanager
def in_place(request: BuildRequest, context: Context) -> Iterator[InPlace]:
    with _started(request, "rebuild", context) as build:
        result = build.run() if build.reason else None
        plan = planning.completed(build.plan, result.description if result else build.description())
        build.announce(plan)
        if result:
            build.keep_in_place(plan, result)
            read = digests_below(plan.project, result.report.rows).keys()
            known = {"name": plan.project.name, "packages": plan.project.settings.packages}
            known["read"] = [
                n for n in read if f"{plan.project.root}/{n}" not in result.report.written
            ]
            files.save_state(plan.project.state_root / _LAST_BUILT, _FORMAT, known)
        building.show_timings(request, plan, build.runner.timeline, context.log)
        members = build.link_members()
        listing = (
            files.content(file) for name, file in members.items() if name.endswith("/RECORD")
        )
        pointer = editable.banner(*listing, *_requirements(plan))
        earlier_link = editable.installed_files(plan) if result else []
        done = [f"{plan.project.builder} ran", build.runner.timeline.summary()] if result else []
        work = ", ".join(filter(None, done))
        yield InPlace(
            plan, work, pointer, partial(_pack_link, plan, members, pointer, context=context)
        )
        if result:  # setuptools looks at the installed packages, of which the link is one
            result.report.written |= {*map(str, (*earlier_link, *editable.installed_files(plan)))}
            build.remember(result)


def build_wheel(
    request: BuildRequest, out: Path | None, identity: "Identity", context: Context
) -> Path:
    from opforge.package import dist_info, every_python, resolvers, torch_check, wheel_writer
    from opforge.verify.loading import packed

    if name := request.platform:
        natively = "build it on such a machine, or " if name.startswith("linux") else ""
        raise ConfigError(
            f"a setup.py decides by the machine that runs it, so it cannot build for '{name}'",
            fix=f"{natively}run `opforge migrate` and build on the stable ABI",
        )
    started = time.monotonic()
    with _started(request, "wheel", context) as build:
        building.wheel_folder(build.plan, out)
        result = build.run()
        build.announce(plan := planning.completed(build.plan, result.description))
        building.show_timings(request, plan, build.runner.timeline, context.log)
        members = result.members
        # setup.py may have moved a library, or have had another tool link it.
        unseen = _unseen_libraries(plan, result.description.extensions)
        libraries = tuple(item for item in (*plan.libraries, *unseen) if item.file in members)
        plan = plan._replace(libraries=libraries)
        if result.description.extensions and not any(map(is_library, members)):
            context.log.warn("setup.py declares extensions, but its wheel has no compiled code")
        plan, members = every_python.widened(plan, members)
        members = torch_check.added_to(members, plan) | _own_files(plan, identity.name)
        copied = members.keys() - {library.file for library in plan.libraries}
        unbuilt = [e["name"] for e in result.description.extensions if e["file"] not in members]
        packed.check(plan, members, unbuilt, context, tolerated=copied)
        members = dist_info.rewritten(members, identity, _requirements(plan))
        tags = wheel_writer.tags_of(only_file(result.out, "a wheel").name)
        members, tags = every_python.retagged(plan, members, tags)
        resolvers.refuse_uninstallable(members, tags, plan.target)
        wheel = building.write_wheel(plan, members, tags, building.wheel_folder(plan, out), context)
        files.remove(result.out)
    building.report_wheel(wheel, plan, build.runner.timeline.summary(), started, context.log)
    return wheel


def compile_shard(request: BuildRequest, shard: Shard, context: Context) -> str:
    with _started(request, "wheel", context) as build:
        build.runner.compile_shard(shard, build.description())
        building.show_timings(request, build.plan, build.runner.timeline, context.log)
    return build.runner.timeline.summary()


def write_metadata(
    request: BuildRequest, purpose: Purpose, identity: "Identity", out: Path, context: Context
) -> Path:
    from opforge.package import dist_info, resolvers

    with _started(request, purpose, context) as build:
        result = build.runner.run(build.command, only_metadata=True)
        found = result.description
        if not result.report.answer.get("is_described"):
            with suppress(SetupFailedError):  # its extensions then count as tied to this torch
                found = build.description()
        needed = _requirements(planning.completed(build.plan, found))
        members = dist_info.rewritten(dist_info.only(result.members), identity, needed)
        resolvers.refuse_uninstallable(members, "py3-none-any", build.plan.target)  # no tags yet
        return dist_info.write(members, out)


def build_sdist(request: BuildRequest, out: Path, identity: "Identity", context: Context) -> Path:
    import tarfile

    from opforge.package import sdist_files

    with _started(request, "wheel", context) as build:
        result, root = build.runner.run("sdist"), build.plan.project.root
        with tarfile.open(made := only_file(result.out, "an sdist")) as archive:
            names = (name.partition("/")[2] for name in archive.getnames())
            found = [name for name in names if f"{root}/{name}" not in result.report.written]
        built = [path for _, path in result.description.packages]
        built += (path for item in result.description.extensions for path in item["sources"])
        folders = result.report.answer.get("include_dirs", [])
        sdist_files.refuse_untracked(root, found, built, folders, context.environ)
        files.copy(made, out / made.name)
    return out / made.name


def for_release(project: Project, is_nightly: bool, context: Context) -> tuple[Project, list[str]]:
    from opforge.setup_py import outline
    from opforge.setup_py.simulation.simulator import simulating

    project = outline.with_our_backend(project)
    if is_nightly:
        raise ConfigError(
            f"a nightly needs a version of its own, and {project.builder} decides it",
            fix="have it compute a .dev version and leave out --nightly, or migrate",
        )
    if project.builder == SCIKIT_BUILD:
        with _started(BuildRequest(project.root, None, {}), "wheel", context) as build:
            sdist = only_file(build.runner.run("sdist").out, "an sdist")
            return outline.of_sdist(project, sdist, build.runner.asked_for)
    target = target_choice.target_installing_if_needed(project, None, context, ProbeCache())
    choices = read_flags(project, {}, "command line", context)
    own = switch_variables(project, choices)
    declared = requirements.declared(project.document)
    with simulating(project.root, target, declared, context.with_variables(own)) as simulator:
        return outline.outline(project, simulator)


def last_built(project: Project) -> tuple[Project, list[str]]:
    if known := files.load_state(project.state_root / _LAST_BUILT, _FORMAT):
        project = replace(
            project,
            document=project.document | {"project": {"name": known["name"]}},
            settings=replace(project.settings, packages=tuple(known["packages"])),
        )
    return project, ["setup.py", "CMakeLists.txt", *known.get("read", ())]


class _Announcer:
    """Shows the plan before the first compile, and afterwards only what has been added."""

    def __init__(self, context: Context) -> None:
        self._log, self._shown, self._warned = context.log, list[object](), set[str]()

    def __call__(self, plan: BuildPlan) -> None:
        new = plan._replace(warnings=tuple(w for w in plan.warnings if w not in self._warned))
        if (what := (plan.variant, plan.architectures)) in self._shown:
            report.show_warnings(new, self._log)
        else:
            building.announce_plan(new, self._log)
        self._shown.append(what)
        self._warned.update(plan.warnings)


@contextmanager
def _started(request: BuildRequest, purpose: Purpose, context: Context) -> Iterator[SetupBuild]:
    """Holds the project's lock until the block ends."""
    with building.locked_project(request, "rebuild", context) as project:  # setup.py writes there
        _move_records_out_of_the_tree(project, context)
        choices = read_flags(project, request.flags, request.flags_origin, context)
        choices = choices._replace(is_for_this_machine=request.is_for_this_machine)
        target = request.python
        if not isinstance(target, Target):
            cache = ProbeCache(project.build_root)
            target = target_choice.target_installing_if_needed(project, target, context, cache)
        project = with_chosen_abi(project, choices)
        plan = planning.before_running(project, choices, target, purpose, context.environ)
        yield SetupBuild(plan, _Announcer(context), context, explain=request.explain)


def _move_records_out_of_the_tree(project: Project, context: Context) -> None:
    """There a project has them that was built by 0.1.0, or that once had settings of its own."""
    inside = replace(project, stand_in=None)
    if inside.state_root.exists():
        for file in inside.state_root.glob("*.json"):
            files.copy(file, project.state_root / file.name)
        unused = [*leftovers.caches(inside), *leftovers.state(inside)]
        Remover(project.root, context.environ).remove(unused)


def _pack_link(
    plan: BuildPlan, members: Contents, pointer: str, out: Path, context: Context
) -> Path:
    from opforge.package import dist_info, wheel_writer

    own = {editable.file_name(plan.project): pointer.encode()}
    members = dist_info.rewritten(members | own, dist_info.Identity(), _requirements(plan))
    info = files.content(members[f"{dist_info.folder_of(members)}/WHEEL"]).decode()
    tag = info.partition("Tag: ")[2].split()[0]
    return wheel_writer.write(members, tag, out, context.environ)


def _unseen_libraries(plan: BuildPlan, extensions: Iterable[dict[str, str]]) -> Iterator[Library]:
    recipe = Recipe((), None, (), Linking(()))
    for item in extensions:
        if item["name"] not in (library.name for library in plan.libraries):
            yield Library(item["name"], recipe, item["file"], python_module=True, gpu_only=False)


def _requirements(plan: BuildPlan) -> tuple[str, ...]:
    return () if plan.project.min_torch == planning.NEEDS_NO_TORCH else plan.requirements


def _own_files(plan: BuildPlan, name: str | None) -> Contents:
    """What `smoke` and `audit` need to know of a wheel."""
    project = plan.project
    added: Contents = dict(contents.copies(project))
    added |= runtime.loader_files(project.package)
    listed = sorted([*added, *(library.file for library in plan.libraries)])
    smoke = next((member for member, _ in contents.copies(project)), None)
    description = record.BuildRecord.of(plan, name or project.name, listed, smoke)
    description = description._replace(setup_py=True)
    return added | {f"{project.package}/{record.FILE_NAME}": description.as_bytes()}
