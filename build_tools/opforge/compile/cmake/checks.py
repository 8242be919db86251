"""Faults that show only in the steps that CMake writes: an empty library, or unportable code."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.compile.cmake import lists
from opforge.compile.ninja import manifest
from opforge.compile.steps import Step
from opforge.cxx import includes
from opforge.cxx.command import Command
from opforge.plan import checks
from opforge.plan.model import BuildPlan, Library
from opforge.project.prebuilt import is_library
from opforge.toolchain import accelerators

_TAKES_FROM_ARCHIVES = re.compile(r"-whole-archive|(?:^|[\s,])(?:-u|--undefined|--require-defined)")


def refuse_empty_libraries(plan: BuildPlan) -> None:
    """The project's CMake code may have given a library nothing, or only an unused archive."""
    open_ones = [library for library in plan.libraries if not library.recipe.has_sources]
    steps = _by_output(plan) if open_ones else {}
    for library in open_ones:
        link = _link_of(plan, library, steps)
        objects = [path for path in link.inputs if path.endswith((".o", ".obj"))]
        has_code = len(objects) > 1 or any(map(is_library, link.inputs))  # one object is ours
        if not (has_code or _TAKES_FROM_ARCHIVES.search(link.link_options)):
            raise ConfigError(
                f"{library.name} would hold none of the project's code",
                "opforge ships no other target of the CMake code, and runs no install()",
                fix=f"call opforge_target_sources({library.name} SOURCES ...), or link it with an "
                "OBJECT or SHARED library; if only some builds have its sources, give it a `when`",
            )


def refuse_unportable_code(plan: BuildPlan, environ: Environ) -> None:
    """For a wheel, which must run on other processors than this one."""
    from opforge.compile.cmake import wide_code

    steps = _by_output(plan)
    entries = json.loads((plan.build_dir / "compile_commands.json").read_bytes())
    by_object = {os.path.join(plan.build_dir, entry["output"]): entry for entry in entries}
    for library in plan.libraries:
        link = _link_of(plan, library, steps)
        for entry in filter(None, map(by_object.get, _linked(link, steps, set()))):
            command = Command(shlex.split(entry["command"]))
            place = f"the command for {os.path.relpath(entry['file'], plan.project.root)}"
            if not plan.choices.is_for_this_machine:
                checks.refuse_native(command.expanded(entry["directory"]), place)
        wide_code.refuse_where_it_always_runs(plan, library, link, environ)


def refuse_code_for_another_gpu(plan: BuildPlan, scripts: Iterable[str]) -> None:
    """CMake code that knows only the usual GPU would leave its kernels out of another's build."""
    toolkit, root = plan.toolchain.toolkit, f"{plan.project.root}/"
    own = "".join(includes.read(p) for p in scripts if p.startswith(root) and "-packages/" not in p)
    if toolkit and accelerators.USUAL.flag in own and (flag := toolkit.accelerator.flag) not in own:
        raise ConfigError(
            f"your CMake code tests {accelerators.USUAL.flag}, which is off under {flag}=1",
            fix=f"have it test {flag} too, or set {flag}=0",
        )


def _by_output(plan: BuildPlan) -> dict[str, Step]:
    return {path: step for step in manifest.read_steps(plan.build_dir) for path in step.outputs}


def _link_of(plan: BuildPlan, library: Library, steps: dict[str, Step]) -> Step:
    return steps[str(Path(plan.build_dir, lists.output_of(library)))]


def _linked(link: Step, steps: dict[str, Step], seen: set[str]) -> Iterator[str]:
    """The objects of a link, with those of the libraries that it takes."""
    for path in (path for path in link.inputs if path in steps and path not in seen):
        seen.add(path)
        yield from [path] if steps[path].kind == "compile" else _linked(steps[path], steps, seen)
