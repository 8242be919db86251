"""Works out the pyproject.toml that builds what a setup.py does."""

import os
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

from opforge.adopt import layout, libraries, machine_values, metadata, observe, pyproject, version
from opforge.adopt.comparison import Comparison
from opforge.adopt.extension import OVERFLOW_OPTIONS, ExtensionReader
from opforge.adopt.layout import Layout
from opforge.adopt.observation import Observation
from opforge.base import documents, files, ownership, toml
from opforge.base.errors import BuildError, ConfigError
from opforge.plan.abi import abi_of
from opforge.project import requirements
from opforge.project.loading import load, with_sources
from opforge.project.metadata import check_types
from opforge.project.model import Project
from opforge.setup_py.description import CompilerCall
from opforge.setup_py.simulation.setup_run import SetupRun
from opforge.setup_py.simulation.simulator import Simulator
from opforge.setup_py.simulation.world import World


class Migration(NamedTuple):
    """What is to change. Nothing has been written yet."""

    pyproject: str
    layout: Layout
    library_count: int
    notes: list[str]
    """What could not be carried over."""
    worlds: list[World]
    differences: list[str]
    """Between the plans of the new settings and the builds of setup.py, in those worlds."""
    aten_compiles: list[CompilerCall]
    """Those of the usual worlds, unless it is on the stable ABI already."""


def convert(simulator: Simulator, before: str) -> Migration:
    """`before` is the text of the project's pyproject.toml, if it has one."""
    root, existing, notes = simulator.copy.original, toml.loads(before), list[str]()
    seen, packages = _observed(simulator, notes)
    built = libraries.convert(root, seen, notes)
    if not built["libraries"]:
        raise BuildError(
            "setup.py has no C++ or CUDA extension that opforge can build",
            *dict.fromkeys(notes),
            fix="if a variable turns the extensions on, set it and run this again",
        )
    if kept := [word for word in OVERFLOW_OPTIONS if word in seen.runs[0].usual_options]:
        built["common"]["cxx-flags"] = [*kept, *built["common"].get("cxx-flags", ())]
    source = version.source(simulator, seen.runs[0], existing, notes)
    # setuptools-scm goes on writing its files, so they must not be committed.
    stated = existing.get("tool", {}).get("setuptools_scm", {})
    scm = {} if source.scm is None else stated | source.scm
    its_files = [os.path.normpath(scm[key]) for key in ("version_file", "write_to") if key in scm]
    found = layout.find(root, seen, built["libraries"], notes, its_files)
    table = metadata.project_table(root, seen.runs[0].metadata, existing.get("project", {}), notes)
    settings: dict[str, Any] = {key: built.pop(key) for key in ("abi", "min-torch") if key in built}
    settings["packages"] = found.packages
    optional = {"include": found.include, "exclude": found.exclude, **built}
    settings |= {key: value for key, value in optional.items() if value}
    requires = _requirements_for(packages, simulator.tools.requirements)
    after = pyproject.updated(root, before, table, source, settings, requires, found.new_files)
    written = {name: seen.written[name] for name in its_files if name in seen.written}
    project = _loaded_from_copy(simulator.copy.folder, after, found, written)
    comparison = Comparison(project, seen, simulator.target, packages, simulator.context)
    count, notes = len(built["libraries"]), [*dict.fromkeys(notes)]
    runs = seen.runs if abi_of(project).uses_aten else []
    compiles = [call for run in runs for item in run.description.built() for call in item.compiles]
    differences = comparison.differences()
    return Migration(after, found, count, notes, comparison.worlds, differences, compiles)


def _observed(simulator: Simulator, notes: list[str]) -> tuple[Observation, dict[str, str]]:
    """Also returns the folders of the Python packages that its extensions use."""
    results, toggles = observe.observe(simulator)
    root, seen = simulator.copy.original, Observation(results, toggles, {})
    packages: dict[str, str] = {}
    for world, run in results.items():
        if isinstance(run, SetupRun):
            reader = ExtensionReader(root, run, simulator.target, simulator.text)
            seen.built[world] = reader.read()
            if world.kind != "rocm":
                notes += [*run.notes, *reader.notes]
                packages |= reader.paths.packages
    notes += observe.notes(simulator, results, toggles)
    machine_values.remove(seen, root, notes)
    uses_cuda = any(item.uses_cuda for found in seen.built.values() for item in found.values())
    has_kernels = any(name.endswith(".cu") for name in simulator.copy.signatures)
    if has_kernels and seen.machines("cuda") and not uses_cuda:
        notes.append("the .cu files: setup.py built none, even with CUDA; does an argument ask?")
    return seen, packages


def _requirements_for(packages: dict[str, str], needed: list[str]) -> list[str]:
    """For build-system.requires: the distributions whose folders the settings name."""
    stated = {requirements.name_of(text): text for text in needed}
    found = []
    for package, folder in sorted(packages.items()):
        for distribution in distributions(path=[os.path.dirname(folder)]):
            if any(file.parts[0] == package for file in distribution.files or ()):
                found.append(stated.get(requirements.name_of(distribution.name), distribution.name))
    return [*dict.fromkeys(found)]


def _loaded_from_copy(
    copy: Path, text: str, found: Layout, version_files: dict[str, bytes]
) -> Project:
    """The migrated project. A mistake must show before the user's own files are changed."""
    file = copy / "pyproject.toml"
    for name, content in {file.name: text.encode(), **found.new_files, **version_files}.items():
        if (copy / name).parent.resolve().is_relative_to(copy):
            files.remove(copy / name)
            files.write_if_changed(copy / name, content)
    for name, folder in found.links.items():
        if (copy / name).parent.resolve().is_relative_to(copy):
            ownership.create_link(copy / name, folder)
    try:
        return with_sources(load(copy, check_files=False), {})
    except ConfigError as error:
        raise ConfigError(
            "what setup.py describes is no valid project, so nothing was changed",
            error.message.replace(str(file), f"the new {file.name}"),
            *error.details,
            fix=f"correct setup.py and migrate again: {error.fix}",
        ) from None


def read_pyproject(root: Path) -> str:
    """Empty if there is none. It refuses a project that cannot be migrated."""
    file = root / "pyproject.toml"
    if not (root / "setup.py").is_file():
        raise ConfigError(
            f"there is no setup.py in {root}",
            fix="name the project's folder, or start a new one with `opforge init DIR`",
        )
    if not file.exists():
        return ""
    document = documents.read_toml(file)
    check_types(file, document)
    if documents.value_at(document, "tool.opforge") is not None:
        raise ConfigError(
            f"{file} already has [tool.opforge]", fix="to migrate again, remove its tables first"
        )
    return documents.read_text(file)
