"""Shows a plan: briefly before a build, in full for `opforge info`, and as JSON."""

import re
from collections.abc import Sequence
from typing import Any

from opforge.base.log import Logger, counted
from opforge.plan.model import EXTERNAL_FOLDER, Architectures, BuildPlan, Recipe
from opforge.project.flags import Option
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import Accelerator, Toolkit


def summary(plan: BuildPlan) -> tuple[str, list[tuple[str, str]]]:
    """A heading, and labelled lines."""
    toolchain, target = plan.toolchain, plan.target
    cache = toolchain.cache_program.rpartition("/")[2] if toolchain.cache_program else "no cache"
    jobs = counted(int(plan.jobs.value), "job")
    compiler = f"{toolchain.cxx.family} {toolchain.cxx.version}, {cache}, {jobs}"
    named = accelerators.worth_naming(plan.choices, target.torch)
    where = target.cross_tag or target.python.executable
    on_python = "" if target.cross_tag else f" on Python {target.python.version}"
    fields = [
        ("target", f"{where} ({target.origin})"),
        ("torch", f"{target.torch.version}{on_python}"),
        ("compiler", compiler if plan.libraries else "none, since no library is built"),
        *((accelerator.name, _describe(plan, accelerator)) for accelerator in named),
    ]
    if notable := _notable_flags(plan):
        fields.append(("flags", " ".join(notable)))
    fields += [("left out", f"{name} ({reason})") for name, reason in plan.left_out.items()]
    return f"{plan.project.name} ({plan.variant}, {plan.abi.name} ABI)", fields


def show_plan(plan: BuildPlan, log: Logger) -> None:
    """The few lines that come before a build."""
    heading, fields = summary(plan)
    log.heading(heading)
    for label, value in fields:
        log.field(label, value)
    show_warnings(plan, log)


def show_warnings(plan: BuildPlan, log: Logger) -> None:
    for warning in plan.warnings:
        log.warn(warning)


def show_details(plan: BuildPlan, log: Logger) -> None:
    show_plan(plan, log)
    log.field("folder", str(plan.build_dir))
    for kind, binaries in (("library", plan.libraries), ("test", plan.tests)):
        for binary in binaries:
            recipe = binary.recipe
            log.field(kind, _with_count(binary.name, _sources(plan, recipe), recipe.architectures))
            for group in recipe.groups:
                log.field("group", _with_count(group.name, group.sources, group.architectures))
    values = _all_values(plan)
    name_width = max(map(len, values))
    value_width = max(len(option.value) for option in values.values())
    log.heading("flags")
    for name, option in values.items():
        own = plan.project.settings.flags.get(name)
        purpose = f"; {text}" if (text := getattr(own, "help", "")) else ""
        note = log.paint(option.origin + purpose, "dim")
        log.say(f"  {name:<{name_width}}  {option.value:<{value_width}}  {note}")


def as_json(plan: BuildPlan) -> dict[str, Any]:
    toolkits = {item.compiler_name: _toolkit(plan, item) for item in accelerators.ALL}
    return {
        "name": plan.project.name,
        "abi": plan.abi.name,
        "variant": plan.variant,
        "python": plan.target.python.executable,
        "torch": plan.target.torch.version,
        "compiler": plan.toolchain.cxx.command,
        **{name: toolkit.compiler if toolkit else None for name, toolkit in toolkits.items()},
        "flags": {name: switch.on for name, switch in plan.flags.items()},
        "jobs": int(plan.jobs.value),
        **{f"{item.name}_archs": [*_architectures(plan, item).names] for item in accelerators.ALL},
        "origins": {name: option.origin for name, option in _all_values(plan).items()},
        "libraries": {library.name: _sources(plan, library.recipe) for library in plan.libraries},
        "left_out": plan.left_out,
        "build_dir": str(plan.build_dir),
    }


def _describe(plan: BuildPlan, accelerator: Accelerator) -> str:
    origin, toolkit = plan.flags[accelerator.flag].origin, _toolkit(plan, accelerator)
    if toolkit is None:
        return f"off ({origin})"
    architectures = f"{' '.join(plan.architectures.names)} ({plan.architectures.origin})"
    return f"{accelerator.compiler_name} {toolkit.version} ({origin}), for {architectures}"


def _notable_flags(plan: BuildPlan) -> list[str]:
    """The project's own, and the built-in ones that have no line and differ from their default."""
    built_in = accelerators.built_in_flags().for_project(plan.project).switches
    return [
        f"{name}={int(switch.on)}"
        for name, switch in plan.flags.items()
        if name not in plan.toolchain.automatic
        and (name not in built_in or switch.on != built_in[name].default)
    ]


def _all_values(plan: BuildPlan) -> dict[str, Option]:
    values = {
        name: Option(str(int(switch.on)), switch.origin) for name, switch in plan.flags.items()
    }
    values["MAX_JOBS"] = plan.jobs
    for accelerator in accelerators.ALL:
        names, origin, _ = _architectures(plan, accelerator)
        values[accelerator.architectures_option] = Option(" ".join(names) or "-", origin)
    return values


def _toolkit(plan: BuildPlan, accelerator: Accelerator) -> Toolkit | None:
    toolkit = plan.toolchain.toolkit
    return toolkit if toolkit and toolkit.accelerator is accelerator else None


def _architectures(plan: BuildPlan, accelerator: Accelerator) -> Architectures:
    is_on = _toolkit(plan, accelerator) is not None
    return plan.architectures if is_on else Architectures((), f"{accelerator.flag} is off")


def _with_count(name: str, sources: Sequence[str], architectures: Sequence[str]) -> str:
    purpose = f", for {' '.join(architectures)}" if architectures else ""
    return f"{name} ({counted(len(sources), 'source')}{purpose})"


def _sources(plan: BuildPlan, recipe: Recipe) -> list[str]:
    """Those in a `{NAME}` folder are shown as the settings write them."""
    paths = [*recipe.sources, *recipe.isa_sources, *(p for g in recipe.groups for p in g.sources)]
    external = re.escape(f"{plan.build_dir}/{EXTERNAL_FOLDER}/")
    return [re.sub(f"^{external}([^/]+)", r"{\1}", path) for path in paths]
