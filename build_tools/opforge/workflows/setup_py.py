"""The commands for a project whose setup.py says what to build."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from opforge import runtime
from opforge.base import files
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.base.ownership import Remover
from opforge.compile import engine
from opforge.compile.result import BuildResult
from opforge.compile.steps import Reason
from opforge.inputs.probe_cache import ProbeCache
from opforge.package import contents, editable, other_pythons, record
from opforge.package.placement import Placement
from opforge.plan.model import BuildPlan, Purpose
from opforge.project import flags
from opforge.project.flags import Choices
from opforge.project.model import Project
from opforge.project.prebuilt import is_library
from opforge.project.settings import LibrarySettings
from opforge.setup_py import machine, planning
from opforge.setup_py.runner import SetupRunner
from opforge.toolchain import accelerators, survey, target_choice
from opforge.toolchain.target import Target
from opforge.workflows.building import BuildRequest, announce_plan, locked_project

if TYPE_CHECKING:
    from opforge.package.dist_info import Identity

_FORMAT = 1


class SetupBuild:
    """One command's work. It begins by running setup.py, unless its last result still holds."""

    def __init__(
        self, project: Project, request: BuildRequest, purpose: Purpose, context: Context
    ) -> None:
        self._request, self._purpose, self._context = request, purpose, context
        self._project, self._cache = project, ProbeCache(project.build_root)
        built_in, python = accelerators.built_in_flags(), request.python
        self._choices = flags.read(project, request.flags, request.flags_origin, built_in, context)
        self._target = (
            python
            if isinstance(python, Target)
            else target_choice.target_installing_if_needed(project, python, context, self._cache)
        )
        # As if it had GPU code, so that a toolkit is looked for.
        for_gpus = LibrarySettings(when=accelerators.USUAL.flag)
        probing = replace(project.settings, libraries={"": for_gpus})
        hopeful = replace(project, settings=probing, matches={(): ()})
        toolchain = self._survey(hopeful, self._choices, context.environ)
        self._machine = machine.describe(
            project, self._choices, toolchain, purpose, context.environ
        )
        placed = Placement(last_known(project)).paths
        self.runner = SetupRunner(project, self._target, self._machine, placed, context)

    def plan(self) -> BuildPlan:
        is_forced = self._purpose == "wheel" or self._choices.requested(flags.RERUN_SETUP)
        reason = Reason("it was asked for") if is_forced else None
        self.description = self.runner.description(reason, explain=self._request.explain)
        return self._plan()

    def compile(self) -> tuple[BuildPlan, BuildResult, dict[str, Path]]:
        """Also returns all the files of the wheel."""
        plan, log = self.plan(), self._context.log
        announce_plan(plan, log)
        for name in self.description.built_by_itself:
            log.field("own way", f"setup.py builds {name}, or a part of it, in every build")
        built = BuildResult({}, {}, Counter(), Counter())
        if plan.libraries:
            placed = Placement(plan.project).paths
            built = engine.build(
                plan,
                placed,
                self._context,
                explain=self._request.explain,
                timings=self._request.timings,
            )
        libraries = {item.name: built.files[item.file] for item in self.description.extensions}
        helpers = {
            member: file for member, file in built.files.items() if file not in libraries.values()
        }
        if self.description.uses_libraries:
            self.description = self.runner.with_real_libraries(libraries)
            plan = self._plan()
        return plan, built, helpers | self.description.members(libraries)

    def in_place(self) -> tuple[BuildPlan, str]:
        """Also returns a summary of the work."""
        plan, built, members = self.compile()
        project, found, context = plan.project, self.description, self._context
        if renamed := [name for name, place in found.import_folders().items() if place is None]:
            raise ConfigError(
                f"{renamed[0]} cannot be imported in place, since its folder has another name",
                fix="build a wheel with `opforge wheel`, and install that",
            )
        placement = Placement(project)
        wanted: contents.Contents = {}
        for member, file in members.items():
            path, top = project.in_place(member), member.partition("/")[0]
            # As in any editable install, a source that the build would change stays as it is.
            is_source = path.exists() and path not in placement.paths and not is_library(member)
            original = Path(found.copies[member]) if member in found.copies else None
            if not (path == original or is_source or top.endswith((".dist-info", ".data"))):
                wanted[member] = original or file
        known = {"name": project.name, "packages": project.settings.packages}
        files.save_state(_last_known_file(project), _FORMAT, known)
        inputs = (project.root / name for name in built.source_digests)
        remover = Remover(project.root, context.environ, inputs)
        spared, _ = other_pythons.leave_room(plan, placement.paths)
        work = built.summary(len(placement.update(wanted, spared, remover, context.log)))
        return plan, ", ".join(filter(None, ["setup.py ran" * self.runner.has_run, work]))

    def wheel(self, out: Path | None, identity: "Identity") -> Path:
        from opforge.package import torch_check
        from opforge.verify.loading import packed

        started, context = time.monotonic(), self._context
        plan, built, found = self.compile()
        # setup.py may have moved a library.
        plan = plan._replace(libraries=tuple(item for item in plan.libraries if item.file in found))
        members = torch_check.added_to({**found}, plan) | _own_files(plan, identity.name)
        packed.check(plan, members, context)
        pattern = str(out or plan.project.root / "wheels" / "{variant}")
        folder = Path(pattern.replace("{variant}", plan.variant))
        wheel = self._pack(self._with_metadata(plan, members, identity), folder)
        work = built.summary() or "nothing compiled"
        context.log.done(f"Built {wheel} ({wheel.stat().st_size / 1e6:.1f} MB; {work})", started)
        return wheel

    def link(self, plan: BuildPlan, out: Path) -> Path:
        """A wheel that holds only a pointer to the source tree."""
        from opforge.package import dist_info

        info = self._with_metadata(plan, self._own_dist_info(), dist_info.Identity())
        return self._pack(editable.members(plan, None) | info, out)

    def write_metadata(self, out: Path, identity: "Identity") -> Path:
        from opforge.package import dist_info

        plan = self.plan()
        if not self.description.wheel_name:  # it gets no further without its libraries
            plan = self.compile()[0]
        return dist_info.write(self._with_metadata(plan, self._own_dist_info(), identity), out)

    def _own_dist_info(self) -> contents.Contents:
        from opforge.package import dist_info

        found = self.description
        return dist_info.only({m: Path(found.folder, m) for m in (*found.copies, *found.others)})

    def _with_metadata(
        self, plan: BuildPlan, members: contents.Contents, identity: "Identity"
    ) -> contents.Contents:
        from opforge.package import dist_info

        needs_torch = plan.project.min_torch != planning.NEEDS_NO_TORCH
        return dist_info.rewritten(members, identity, plan.requirements * needs_torch)

    def _pack(self, members: contents.Contents, out: Path) -> Path:
        from opforge.package import wheel_writer

        tags = wheel_writer.tags_of(self.description.wheel_name)
        return wheel_writer.write(members, tags, out, self._context.environ)

    def _plan(self) -> BuildPlan:
        return planning.plan_for(
            self._project,
            self.description,
            self._choices,
            self._target,
            self._purpose,
            self._machine.environ,
            self._survey,
        )

    def _survey(self, project: Project, choices: Choices, environ: Environ) -> survey.Toolchain:
        compilers = survey.find_compilers(project, environ, self._cache)
        return survey.survey(project, choices, self._target, compilers, environ, self._cache)


@contextmanager
def started(request: BuildRequest, purpose: Purpose, context: Context) -> Iterator[SetupBuild]:
    """Holds the project's lock until the block ends."""
    with locked_project(request, "rebuild", context) as project:  # setup.py may write to the tree
        yield SetupBuild(project, request, purpose, context)


def last_known(project: Project) -> Project:
    """With the name and packages of its last build in place, so that setup.py need not run."""
    known = files.load_state(_last_known_file(project), _FORMAT)
    if not (project.is_setup_py and known):
        return project
    return replace(
        project,
        document=project.document | {"project": {"name": known["name"]}},
        settings=replace(project.settings, packages=tuple(known["packages"])),
    )


def _last_known_file(project: Project) -> Path:
    return project.state_root / "setup-py.json"


def _own_files(plan: BuildPlan, name: str | None) -> contents.Contents:
    """What `smoke` and `audit` need to know of a wheel."""
    project = plan.project
    added: contents.Contents = dict(contents.copies(project))
    added |= runtime.loader_files(project.package)
    listed = sorted([*added, *(library.file for library in plan.libraries)])
    smoke = next((member for member, _ in contents.copies(project)), None)
    description = record.BuildRecord.of(plan, name or project.name, listed, smoke)
    description = description._replace(setup_py=True)
    return added | {f"{project.package}/{record.FILE_NAME}": description.as_bytes()}
