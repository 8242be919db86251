"""Shows a plan: briefly before a build, in full for `opforge info`, and as JSON."""

from typing import Any

from opforge.base.log import Logger, counted
from opforge.plan.model import Architectures, BuildPlan, Recipe
from opforge.project.flags import Option
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import Accelerator, Toolkit


def show_plan(plan: BuildPlan, log: Logger) -> None:
    """The few lines that come before every build."""
    toolchain, target = plan.toolchain, plan.target
    log.heading(f"{plan.project.name} ({plan.variant}, {plan.abi.name} ABI)")
    log.field("target", f"{target.python.executable} ({target.origin})")
    log.field("torch", f"{target.torch.version} on Python {target.python.version}")
    cache = toolchain.cache_program.rpartition("/")[2] if toolchain.cache_program else "no cache"
    jobs = counted(int(plan.jobs.value), "job")
    log.field("compiler", f"{toolchain.cxx.family} {toolchain.cxx.version}, {cache}, {jobs}")
    for accelerator in accelerators.ALL:
        log.field(accelerator.name, _describe(plan, accelerator))
    if notable := _notable_flags(plan):
        log.field("flags", " ".join(notable))
    _show_warnings(plan, log)


def show_details(plan: BuildPlan, log: Logger) -> None:
    show_plan(plan, log)
    log.field("folder", str(plan.build_dir))
    for kind, binaries in (("library", plan.libraries), ("test", plan.tests)):
        for binary in binaries:
            log.field(kind, f"{binary.name} ({counted(len(_sources(binary.recipe)), 'source')})")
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
        "libraries": {library.name: _sources(library.recipe) for library in plan.libraries},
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
    built_in = accelerators.built_in_flags().switches
    return [
        f"{name}={int(switch.on)}"
        for name, switch in plan.flags.items()
        if name not in plan.toolchain.automatic
        and (name not in built_in or switch.on != built_in[name].default)
    ]


def _show_warnings(plan: BuildPlan, log: Logger) -> None:
    toolkit = plan.toolchain.toolkit
    if toolkit and plan.gpu_code is None:
        flag, title = toolkit.accelerator.flag, toolkit.accelerator.title
        log.warn(f"{flag}=1, but no library of {plan.project.name} has {title} sources")
    is_foreign = plan.toolchain.cxx.family == "clang" and plan.target.torch.openmp
    if is_foreign and any(library.recipe.uses_openmp for library in plan.libraries):
        log.warn("clang cannot use torch's OpenMP runtime, so a second one will load; use GCC")


def _all_values(plan: BuildPlan) -> dict[str, Option]:
    values = {
        name: Option(str(int(switch.on)), switch.origin) for name, switch in plan.flags.items()
    }
    values["MAX_JOBS"] = plan.jobs
    for accelerator in accelerators.ALL:
        names, origin = _architectures(plan, accelerator)
        values[accelerator.architectures_option] = Option(" ".join(names) or "-", origin)
    return values


def _toolkit(plan: BuildPlan, accelerator: Accelerator) -> Toolkit | None:
    toolkit = plan.toolchain.toolkit
    return toolkit if toolkit and toolkit.accelerator is accelerator else None


def _architectures(plan: BuildPlan, accelerator: Accelerator) -> Architectures:
    is_on = _toolkit(plan, accelerator) is not None
    return plan.architectures if is_on else Architectures((), f"{accelerator.flag} is off")


def _sources(recipe: Recipe) -> list[str]:
    return [*recipe.sources, *recipe.isa_sources]
