"""Brings a build folder up to date, and hands over what it holds."""

from collections import Counter
from pathlib import Path

from opforge.base.context import Context
from opforge.codegen import edges
from opforge.compile import folder, helper_libraries, sibling_links
from opforge.compile.cmake import lists
from opforge.compile.paths import GENERATOR_RECORDS
from opforge.compile.result import BuildResult
from opforge.compile.staleness.ledger import Ledger
from opforge.compile.state import FolderState
from opforge.compile.steps import StepKind
from opforge.compile.timeline import Timeline
from opforge.plan.model import EXTERNAL_FOLDER, BuildPlan
from opforge.plan.planning import make_plan
from opforge.project import named_folders
from opforge.project.loading import with_sources


def build(
    plan: BuildPlan, placed: set[Path], context: Context, *, explain: bool, timings: bool
) -> BuildResult:
    """`placed` are the copies that an earlier build put into the source tree."""
    timeline = Timeline(plan.build_dir)
    folder.make(plan)
    steps, cache, digests = Counter[StepKind](), Counter[str](), dict[str, str]()
    if plan.generators:
        from opforge.compile import generators

        with timeline.phase("run generators"):
            steps["generate"], digests = generators.update(plan, context, explain=explain)
    if named_folders.names_in(plan.project.root, plan.project.all_inputs):
        plan = _with_external_sources(plan)
    project, state = plan.project, FolderState(plan, set(map(str, placed)), context.environ)
    if changes := state.changes():
        from opforge.compile.passes import Passes  # a rebuild with nothing to do is spared these

        passes = Passes(state, timeline, context, explain=explain)
        passes.run(changes)
        steps, cache = steps + passes.steps_run, passes.cache_counts
    if timings:
        from opforge.compile.timings import Timings

        Timings(plan, timeline, cache).show(context.log)
    folder.publish_compile_commands(plan)
    outputs = {library.file: lists.output_of(library) for library in plan.libraries}
    for edge in edges.of(project):
        outputs |= edge.shipped
    built = {member: plan.build_dir / output for member, output in outputs.items()}
    return BuildResult(
        files=sibling_links.made_relative(plan, built | helper_libraries.find(plan), context),
        source_digests=digests
        | state.ledger.digests_below(project.root, skipped=project.build_root),
        steps=steps,
        cache=cache,
    )


def inputs_of_last_build(plan: BuildPlan) -> dict[str, str]:
    """The files outside the build folder that it read, each with the signature that it saw."""
    records = plan.build_dir.glob(f"{EXTERNAL_FOLDER}/{GENERATOR_RECORDS}/*/")
    ledgers, built = map(Ledger, (plan.build_dir, *records)), f"{plan.build_dir}/"
    entries = {path: entry for ledger in ledgers for path, entry in ledger.entries.items()}
    return {path: entry.signature for path, entry in entries.items() if not path.startswith(built)}


def _with_external_sources(plan: BuildPlan) -> BuildPlan:
    """Only now can the patterns in `{NAME}` folders be matched."""
    names = (*plan.generators, *plan.external_links)
    folders = {name: plan.build_dir / EXTERNAL_FOLDER / name for name in names}
    return make_plan(
        with_sources(plan.project, folders), plan.choices, plan.toolchain, plan.purpose
    )
