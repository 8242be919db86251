"""What a release must know of a setup.py before any wheel is built, in the form of settings."""

from dataclasses import replace

from opforge.base.versions import release_of
from opforge.cxx.command import words_of
from opforge.plan.abi import targeted_torch
from opforge.project import requirements
from opforge.project.model import Project
from opforge.project.settings import FIRST_STABLE_TORCH, LibrarySettings
from opforge.setup_py.simulation.setup_run import SetupRun
from opforge.setup_py.simulation.simulator import Simulator

_SOURCES = ("setup.py",)


def outline(project: Project, simulator: Simulator) -> tuple[Project, list[str]]:
    """One library stands for its build without CUDA, and one for its build with it.

    Also returns the files that its wheel takes from the project.
    """
    results = simulator.usual_runs()
    simulator.require_success(results)
    runs = {world.kind: run for world, run in results.items() if isinstance(run, SetupRun)}
    libraries: dict[str, LibrarySettings] = {}
    floors: set[tuple[int, ...] | None] = set()
    otherwise = release_of(FIRST_STABLE_TORCH) if project.replaces_aten else None
    for kind, run in runs.items():
        built = {extension.name: extension for extension in run.description.built()}
        floors |= {
            targeted_torch(str([c.command.words for c in e.compiles])) or otherwise
            for e in built.values()
        }
        floors |= {None for name in run.sources if name not in built}
        if run.sources and any(map(run.uses_cuda, run.sources)) == (kind == "cuda"):
            linked = (option for item in built.values() for option in item.link.command.options())
            libraries[kind] = LibrarySettings(
                sources=_SOURCES,
                link_flags=tuple(words_of(linked)),
                when="USE_CUDA" if kind == "cuda" else "NO_CUDA",
                python_module="abi3" if run.limited_api else True,
            )
    is_stable = bool(floors) and None not in floors
    settings = replace(
        project.settings,
        libraries=libraries,
        libraries_optional="cpu" in runs and not runs["cpu"].sources,
        abi="stable" if is_stable else "aten",
        min_torch="{}.{}".format(*max(filter(None, floors))) if is_stable else None,
    )
    stated = next(iter(runs.values())).metadata
    table = {
        "name": stated.get("name", project.name),
        "version": stated["version"].partition("+")[0],
        "description": stated.get("summary", ""),
        "requires-python": stated.get("requires_python", ""),
    }
    needed = [*requirements.declared(project.document), *simulator.tools.asked_for, "wheel"]
    build_system = project.document["build-system"] | {"requires": needed}
    document = project.document | {"project": table, "build-system": build_system}
    shipped = {path for run in runs.values() for path in run.files.values()}
    matches: dict[tuple[str, ...], tuple[str, ...]] = {(): (), _SOURCES: _SOURCES}
    read = tuple(sorted({name for result in results.values() for name in result.variables}))
    outlined = replace(project, document=document, settings=settings, matches=matches)
    return replace(outlined, variables_read=read), sorted(shipped)
