"""Brings a build folder up to date, and hands over what it holds."""

from opforge.base.context import Context
from opforge.codegen import edges
from opforge.compile import folder, helper_libraries, sibling_links
from opforge.compile.cmake import lists
from opforge.compile.passes import Passes
from opforge.compile.result import BuildResult, digests_below
from opforge.compile.shards import Shard
from opforge.compile.timeline import Timeline
from opforge.inputs import state
from opforge.plan.model import EXTERNAL_FOLDER, BuildPlan
from opforge.plan.planning import make_plan
from opforge.project import named_folders
from opforge.project.loading import with_sources


def build(plan: BuildPlan, context: Context, *, explain: bool) -> BuildResult:
    plan, generated, rows = _prepared(plan, timeline := Timeline(), context, explain)
    project, passes = plan.project, Passes(plan, timeline, context, explain=explain)
    passes.run()
    timeline.steps["generate"] += generated
    folder.publish_compile_commands(plan)
    outputs = {library.file: lists.output_of(library) for library in plan.libraries}
    for edge in edges.of(project):
        outputs |= edge.shipped
    built = {member: plan.build_dir / output for member, output in outputs.items()}
    return BuildResult(
        files=sibling_links.made_relative(plan, built | helper_libraries.find(plan), context),
        source_digests=digests_below(project, [*rows, *passes.rows]),
        timeline=timeline,
    )


def compile_shard(plan: BuildPlan, shard: Shard, context: Context, *, explain: bool) -> Timeline:
    plan, _, _ = _prepared(plan, timeline := Timeline(), context, explain)
    Passes(plan, timeline, context, explain=explain).run_for(shard)
    return timeline


def _prepared(
    plan: BuildPlan, timeline: Timeline, context: Context, explain: bool
) -> tuple[BuildPlan, int, list[state.Row]]:
    """With the number of generators that ran, and what they read."""
    generated, rows = 0, list[state.Row]()
    folder.make(plan, context.environ)
    if plan.generators:
        from opforge.compile import generators

        with timeline.phase("run generators"):
            generated, rows = generators.update(plan, context, explain=explain)
    if named_folders.names_in(plan.project.root, plan.project.all_inputs):
        plan = _with_external_sources(plan)
    return plan, generated, rows


def _with_external_sources(plan: BuildPlan) -> BuildPlan:
    """Only now can the patterns in `{NAME}` folders be matched."""
    names = (*plan.generators, *plan.external_links)
    folders = {name: plan.build_dir / EXTERNAL_FOLDER / name for name in names}
    return make_plan(
        with_sources(plan.project, folders), plan.choices, plan.toolchain, plan.purpose
    )
