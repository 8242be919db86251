"""Shows a plan, and what a build did."""

from collections import Counter
from typing import Any

from opforge.base import log
from opforge.plan.planning import BuildPlan
from opforge.project import flags


def show_plan(plan: BuildPlan) -> None:
    """The few lines that come before every build."""
    project, machine = plan.project, plan.machine
    python, torch = machine.target.python, machine.target.torch
    log.say(log.paint(f"{project.name} ({plan.variant}, {project.settings.abi} ABI)", "bold"))
    log.field("target", f"{python.executable} ({machine.target.origin})")
    log.field("torch", f"{torch.version} on Python {python.version}")
    cache = machine.cache_program.rpartition("/")[2] if machine.cache_program else "no cache"
    jobs = log.count(int(plan.jobs.value), "job")
    log.field("compiler", f"{machine.cxx.family} {machine.cxx.version}, {cache}, {jobs}")
    cuda = plan.flags["USE_CUDA"]
    if machine.nvcc:
        archs = f"{' '.join(plan.cuda_archs)} ({plan.cuda_archs_origin})"
        log.field("cuda", f"nvcc {machine.nvcc.version} ({cuda.origin}), for {archs}")
    else:
        log.field("cuda", f"off ({cuda.origin})")
    shown = [
        f"{name}={int(switch.on)}"
        for name, switch in plan.flags.items()
        if name not in ("USE_CUDA", "USE_CCACHE")
        and (name not in flags.BUILT_IN or switch.on != flags.BUILT_IN[name].default)
    ]
    if shown:
        log.field("flags", " ".join(shown))
    if machine.nvcc and plan.variant == "cpu":
        log.warn(f"USE_CUDA=1, but no library of {project.name} has CUDA sources")
    is_foreign = machine.cxx.family == "clang" and torch.openmp
    if is_foreign and any(map(plan.uses_openmp, plan.libraries)):
        log.warn("clang cannot use torch's OpenMP runtime, so a second one will load; use GCC")


def show_details(plan: BuildPlan) -> None:
    show_plan(plan)
    log.field("folder", str(plan.build_dir))
    for kind, binaries in (("library", plan.libraries), ("test", plan.tests)):
        for binary in binaries:
            sources = log.count(len(binary.sources) + len(binary.isa_sources), "source")
            log.field(kind, f"{binary.name} ({sources})")
    rows = [(name, str(int(switch.on)), switch.origin) for name, switch in plan.flags.items()]
    rows.append(("MAX_JOBS", plan.jobs.value, plan.jobs.origin))
    rows.append(("TORCH_CUDA_ARCH_LIST", " ".join(plan.cuda_archs) or "-", plan.cuda_archs_origin))
    widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
    log.say(log.paint("flags", "bold"))
    for name, value, origin in rows:
        own = plan.project.settings.flags.get(name)
        purpose = f"; {text}" if (text := getattr(own, "help", "")) else ""
        log.say(
            f"  {name:<{widths[0]}}  {value:<{widths[1]}}  {log.paint(origin + purpose, 'dim')}"
        )


def as_json(plan: BuildPlan) -> dict[str, Any]:
    machine = plan.machine
    origins = {name: switch.origin for name, switch in plan.flags.items()}
    origins |= {"MAX_JOBS": plan.jobs.origin, "TORCH_CUDA_ARCH_LIST": plan.cuda_archs_origin}
    return {
        "name": plan.project.name,
        "abi": plan.project.settings.abi,
        "variant": plan.variant,
        "python": machine.target.python.executable,
        "torch": machine.target.torch.version,
        "compiler": machine.cxx.command,
        "nvcc": machine.nvcc.path if machine.nvcc else None,
        "flags": {name: switch.on for name, switch in plan.flags.items()},
        "jobs": int(plan.jobs.value),
        "cuda_archs": list(plan.cuda_archs),
        "origins": origins,
        "libraries": {item.name: [*item.sources, *item.isa_sources] for item in plan.libraries},
        "build_dir": str(plan.build_dir),
    }


def summary(steps: Counter[str], cache: Counter[str]) -> str:
    """For example "3 compiled, 1 linked; cache: 2 hits, 1 miss"."""
    verbs = {"generate": "generated", "compile": "compiled", "link": "linked", "place": "updated"}
    text = ", ".join(f"{steps[kind]} {verb}" for kind, verb in verbs.items() if steps[kind])
    if cache.total():
        misses = f"{cache['miss']} miss{'' if cache['miss'] == 1 else 'es'}"
        text += f"; cache: {log.count(cache['hit'], 'hit')}, {misses}"
    return text
