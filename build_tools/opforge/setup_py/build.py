"""One command's work on a setup.py project. A build in place is remembered, and not repeated."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from opforge.base import files, ownership
from opforge.base.context import Context
from opforge.base.errors import BuildError
from opforge.base.ownership import Remover
from opforge.compile import folder, scripts
from opforge.compile.steps import Reason
from opforge.inputs import state
from opforge.inputs.record import Record
from opforge.package.contents import Contents
from opforge.package.placement import Placement
from opforge.plan.model import BuildPlan
from opforge.project import flags, requirements
from opforge.project.globs import HEADER_SUFFIXES, SOURCE_SUFFIXES
from opforge.setup_py import machine, planning
from opforge.setup_py.description import Description
from opforge.setup_py.outputs import members_in
from opforge.setup_py.runner import COMMANDS, SetupResult, SetupRunner
from opforge.setup_py.tools import SetupTools

_MOST_RUNS = 4
_CODE = (*SOURCE_SUFFIXES, *HEADER_SUFFIXES)
_TAGGED = re.compile(r"\.[^./]+-[^./]+\.so$")


class SetupBuild:
    def __init__(
        self,
        plan: BuildPlan,
        announce: Callable[[BuildPlan], None],
        context: Context,
        *,
        explain: bool,
    ) -> None:
        """`plan` comes from `planning.before_running`."""
        self.plan, self.announce, self._context, self._explain = plan, announce, context, explain
        project, self._has_announced = plan.project, False
        settings = folder.launch_settings(plan)._replace(torch=plan.target.torch.prefix)
        folder.mark_as_used(plan.build_dir)
        settings.save()
        folder.link_aten_headers(plan, context.environ)
        seen = machine.describe(
            project, plan.choices, plan.toolchain, plan.purpose, context.environ
        )
        declared = requirements.declared(project.document)
        tools = SetupTools(plan.build_dir / plan.purpose, plan.target, declared)
        self.runner = SetupRunner(
            plan, settings, seen, tools, self._before_compiling, context, explain=explain
        )
        self._file, self._link = plan.build_dir / "in-place", plan.build_dir / "link"
        arguments = seen.environ.get(flags.SETUP_ARGS)
        self._key = state.fingerprint(seen.pretence, arguments, settings._replace(cache_program=""))
        self._record = Record.load(self._file)
        self._declared = settings.declared_rows(is_link=True)
        self.reason = self._reason_to_run()

    def description(self) -> Description:
        """Nothing is compiled."""
        if self._record and not self.reason:
            return Description.of(self._record.notes["description"])
        return self.runner.describe(self.command)

    def run(self) -> SetupResult:
        """Again if a file changes meanwhile."""
        reason, log = self.reason, self._context.log
        expected = self._same_as_last_time()
        for _ in range(_MOST_RUNS):
            if self._explain and reason:
                name = reason.path.removeprefix(f"{self.plan.project.root}/")
                log.say(f"  run {self.plan.project.builder}: {f'{name} {reason.text}'.strip()}")
            else:
                log.progress(f"run {self.plan.project.builder}")
            try:
                result = self.runner.run(self.command, expected=expected)
            finally:
                published = self._publish_compile_commands()  # most needed after a failure
            result.report.written |= published
            record = result.report.as_record("", [])
            environ = self.runner.environ(self.runner.machine)
            edited = scripts.changed_meanwhile(record, self.plan.project.root, environ)
            if edited is None:
                return result
            reason, expected = Reason("changed during the build", edited), None
        raise BuildError(
            f"{edited} keeps changing during the build", fix="run it again when it rests"
        )

    def keep_in_place(self, plan: BuildPlan, result: SetupResult) -> None:
        """Takes over the link and the libraries, and removes those that are no longer built."""
        files.remove(self._link)
        os.rename(result.out / "unpacked", self._link)
        project, placement = plan.project, Placement(plan.project)
        paths = (Path(extension["in_place"]) for extension in result.description.extensions)
        built = [path for path in paths if str(path) in result.report.written and path.is_file()]
        suffix = plan.target.python.module_suffix
        of_others = [p for p in placement.paths if _TAGGED.search(p.name) and suffix not in p.name]
        read = {*map(Path, state.files_in(result.report.rows))} - placement.paths - {*built}
        remover = Remover(project.root, self._context.environ, read)
        left = members_in(result.out / "left").items()
        offered = {path: file for name, file in left if (path := project.root / name) not in built}
        changed = placement.adopt(built, offered, of_others, remover, self._context.log)
        result.report.written |= {*map(str, (*changed, *self.link_members().values()))}

    def remember(self, result: SetupResult) -> None:
        is_at_zero = self.runner.machine == self.runner.machine.with_switches_at_zero()
        notes = {"description": result.description._asdict(), "at_zero": is_at_zero}
        notes["writes_code"] = any(path.endswith(_CODE) for path in result.report.written)
        result.report.as_record(self._key, self._declared, **notes).save(self._file)

    def link_members(self) -> Contents:
        """Those of the editable wheel that setuptools made."""
        return members_in(self._link)

    @property
    def command(self) -> str:
        return COMMANDS[self.plan.purpose]

    def _reason_to_run(self) -> Reason | None:
        runner, record, usual = self.runner, self._record, self.runner.machine
        if self.plan.purpose == "wheel" or self.plan.choices.requested(flags.RERUN_SETUP):
            return Reason("it was asked for")
        # It took a run to learn that this setup.py needs them so.
        if record and record.key == self._key and record.notes["at_zero"] and usual.is_without_gpus:
            runner.machine = usual.with_switches_at_zero()
        reason = scripts.reason_to_run(record, self._key, self._checker)
        if reason and reason.path.endswith(".py"):
            runner.machine = usual
        return reason

    def _same_as_last_time(self) -> Description | None:
        """The last run, if only sources and headers have changed since, and it wrote none."""
        record = self._record
        is_usable = record and record.key == self._key and not record.notes.get("writes_code", True)
        if record and is_usable and self.plan.purpose == "rebuild":
            changed = self._checker.changes(record.rows)
            if changed and all(p.endswith(_CODE) for p in changed):
                return Description.of(record.notes["description"])
        return None

    @cached_property
    def _checker(self) -> state.Checker:
        """For the record of the last run, before setup.py runs again."""
        return state.Checker(self.runner.environ(self.runner.machine))

    def _before_compiling(self, so_far: Description) -> None:
        if not self._has_announced and any(item.name for item in so_far.built()):
            self._has_announced = True
            self.announce(planning.completed(self.plan, so_far, is_whole=False))

    def _publish_compile_commands(self) -> set[str]:
        """Returns the paths that this may have changed."""
        listed = self.plan.build_dir / "compile_commands.json"
        file = self.plan.project.root / "build" / listed.name
        is_new_folder = not file.parent.exists()
        if listed.exists():
            ownership.offer(file, listed.read_bytes())
        return {str(file.parent if is_new_folder else file)}
