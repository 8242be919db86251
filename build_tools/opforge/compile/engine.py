"""Brings a build folder up to date, and hands over what it holds."""

from collections import Counter
from pathlib import Path

from opforge.base.context import Context
from opforge.codegen import edges
from opforge.compile import folder, helper_libraries
from opforge.compile.cmake import lists
from opforge.compile.result import BuildResult
from opforge.compile.staleness.ledger import Ledger
from opforge.compile.state import FolderState
from opforge.compile.steps import StepKind
from opforge.plan.model import BuildPlan


def build(plan: BuildPlan, placed: set[Path], context: Context, *, explain: bool) -> BuildResult:
    """`placed` are the copies that an earlier build put into the source tree."""
    project, state = plan.project, FolderState(plan, set(map(str, placed)), context.environ)
    steps, cache = Counter[StepKind](), Counter[str]()
    if changes := state.changes():
        from opforge.compile.passes import Passes  # a rebuild with nothing to do is spared these

        passes = Passes(state, context, explain=explain)
        passes.run(changes)
        steps, cache = passes.steps_run, passes.cache_counts
    folder.publish_compile_commands(plan)
    outputs = {library.file: lists.output_of(library) for library in plan.libraries}
    for edge in edges.of(project):
        outputs |= edge.shipped
    built = {member: plan.build_dir / output for member, output in outputs.items()}
    return BuildResult(
        files=built | helper_libraries.find(plan),
        source_digests=state.ledger.digests_below(project.root, skipped=project.build_root),
        steps=steps,
        cache=cache,
    )


def inputs_of_last_build(plan: BuildPlan) -> dict[str, str]:
    """The files outside the build folder that it read, each with the signature that it saw."""
    entries, built = Ledger(plan.build_dir).entries, f"{plan.build_dir}/"
    return {path: entry.signature for path, entry in entries.items() if not path.startswith(built)}
