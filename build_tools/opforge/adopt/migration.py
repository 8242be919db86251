"""Works out the pyproject.toml that builds what an observed setup.py does."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from opforge.adopt import layout, libraries, machine_values, metadata, pyproject
from opforge.adopt.comparison import Comparison
from opforge.adopt.extension import ExtensionReader
from opforge.adopt.layout import Layout
from opforge.adopt.observe import HANDLED_VARIABLES, observe
from opforge.adopt.pyproject import VersionSource
from opforge.adopt.stage import Stage
from opforge.adopt.worlds import Observation, SetupRun, World
from opforge.base import documents, files, ownership, process
from opforge.base.context import Environ
from opforge.base.errors import BuildError, ConfigError
from opforge.project import requirements
from opforge.project.loading import load, with_sources
from opforge.project.metadata import check_types
from opforge.project.model import Project
from opforge.toolchain.target import Target


@dataclass(frozen=True)
class Migration:
    """What is to change. Nothing has been written yet."""

    pyproject: str
    layout: Layout
    library_count: int
    notes: list[str]
    """What could not be carried over."""
    worlds: list[World]
    differences: list[str]
    """Between the plans of the new settings and the builds of setup.py, in those worlds."""


def convert(stage: Stage, before: str, target: Target) -> Migration:
    """`before` is the text of the project's pyproject.toml, if it has one."""
    root, existing, environ = stage.copy.original, tomllib.loads(before), stage.context.environ
    observed = observe(stage)
    notes = [*observed.notes, *(note for run in observed.runs for note in run.notes)]
    seen = machine_values.without_them(observed, root, notes)
    reader = ExtensionReader(root, seen, target, notes)
    built = libraries.convert(root, seen, reader, notes)
    if not built["libraries"]:
        raise BuildError(
            "setup.py has no C++ or CUDA extension that opforge can build",
            *dict.fromkeys(notes + _variable_notes(seen, set(), environ)),
            fix="if a variable turns the extensions on, set it and run this again",
        )
    scm = _scm_options(root, existing, seen, notes, environ)
    # setuptools-scm goes on writing its files, so they must not be committed.
    options = existing.get("tool", {}).get("setuptools_scm", {}) | scm if scm is not None else {}
    its_files = [os.path.normpath(options[k]) for k in ("version_file", "write_to") if k in options]
    found = layout.find(root, seen, built["libraries"], notes, its_files)
    project, attribute = _describe(root, existing, seen, target, notes, has_scm=scm is not None)
    settings: dict[str, Any] = {key: built.pop(key) for key in ("abi", "min-torch") if key in built}
    settings["packages"] = found.packages
    optional = {"include": found.include, "exclude": found.exclude, **built}
    settings |= {key: value for key, value in optional.items() if value}
    requires = _requirements_for(reader.packages, seen)
    after = pyproject.updated(
        root, before, project, VersionSource(attribute, scm), settings, requires, found.new_files
    )
    _refuse_taken_names(root, found)
    # A reader of its own, so that comparing adds no note and no package.
    second_reader = ExtensionReader(root, observed, target, [])
    second_reader.packages |= reader.packages
    comparison = Comparison(stage, observed, target, second_reader)
    written = {name: seen.written[name] for name in its_files if name in seen.written}
    differences = comparison.differences(_on_trial(stage.copy.folder, after, found, written))
    spelled = re.findall(r"""["'](\w+)["']""", (root / "setup.py").read_text(errors="replace"))
    notes += _variable_notes(seen, comparison.variables & {*spelled}, environ)
    count = len(built["libraries"])
    return Migration(after, found, count, [*dict.fromkeys(notes)], comparison.worlds, differences)


def _requirements_for(packages: Mapping[str, str], seen: Observation) -> list[str]:
    """For build-system.requires: the distributions whose folders the settings name."""
    stated = {requirements.name_of(text): text for text in seen.requirements}
    found = []
    for package, folder in sorted(packages.items()):
        for distribution in distributions(path=[os.path.dirname(folder)]):
            if any(file.parts[0] == package for file in distribution.files or ()):
                found.append(stated.get(requirements.name_of(distribution.name), distribution.name))
    return [*dict.fromkeys(found)]


def _scm_options(
    root: Path, existing: dict[str, Any], seen: Observation, notes: list[str], environ: Environ
) -> dict[str, Any] | None:
    """What to add to [tool.setuptools_scm]; None if the version does not come from there."""
    run, tools = seen.runs[0], existing.get("tool", {})
    if "version" not in existing.get("project", {}).get("dynamic", ["version"]):
        return None
    if run.scm_options is not None:
        given = {key: value for key, value in run.scm_options.items() if value is not None}
        for key in {"root", "version_file", "write_to"} & given.keys():
            given[key] = os.path.relpath(root / given[key], root)
        return given
    if _is_described_by_git(root, run, environ):
        notes.append("how setup.py spells a version between tags: setuptools-scm now does that")
        return {}
    has_table = isinstance(tools.get("setuptools_scm"), dict) and not run.states_version
    return (
        {}
        if has_table and "version" not in tools.get("setuptools", {}).get("dynamic", {})
        else None
    )


def _is_described_by_git(root: Path, run: SetupRun, environ: Environ) -> bool:
    """Whether setup.py asks git for the last tag, and its version begins with that."""
    if not any(re.search(r"\bgit\b.* describe\b", program) for program in run.programs):
        return False
    tag = process.attempt(["git", "describe", "--tags", "--abbrev=0"], cwd=root, env=environ).stdout
    number, version = re.search(r"\d[\d.]*\d", tag), str(run.metadata["version"])
    return bool(number and version.startswith(number[0])) and metadata.is_computed(root, version)


def _describe(
    root: Path,
    existing: dict[str, Any],
    seen: Observation,
    target: Target,
    notes: list[str],
    *,
    has_scm: bool,
) -> tuple[dict[str, Any], str | None]:
    """`[project]`, and the attribute that holds the version."""
    run, stated = seen.runs[0], existing.get("project", {})
    metadata.require_version_tools(run, requirements.declared(existing), target.python.executable)
    project = metadata.project_table(
        root, run.metadata, {*stated, *(["version"] if has_scm else [])}, notes
    )
    version = project["version"]
    if has_scm or not run.metadata["version"]:
        return project, None
    dynamic = existing.get("tool", {}).get("setuptools", {}).get("dynamic", {})
    attribute = (
        None if "version" in dynamic else metadata.version_attribute(root, run.files, version)
    )
    is_kept = "version" in stated or "version" in dynamic
    if not attribute and not is_kept and metadata.is_computed(root, version):
        notes.append(f"the code that computes the version: it is now fixed at {version}")
    return project, attribute


def _on_trial(copy: Path, text: str, found: Layout, version_files: dict[str, bytes]) -> Project:
    """The migrated project, in the copy. A real one with [tool.opforge] could not migrate again."""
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
    tools = document.get("tool")
    if isinstance(tools, dict) and "opforge" in tools:
        raise ConfigError(
            f"{file} already has [tool.opforge]", fix="to migrate again, remove its tables first"
        )
    return documents.read_text(file)


def _variable_notes(seen: Observation, more: set[str], environ: Environ) -> list[str]:
    """For those whose effect no world has shown."""
    results = seen.results.values()
    read = more | {name for result in results for name in result.variables}
    read -= {name for result in results for name in result.switches}
    names = sorted(read - HANDLED_VARIABLES - {toggle.name for toggle in seen.toggles})
    states = [f"{name} ({'set' if name in environ else 'unset'})" for name in names]
    return [f"the effect of changing {', '.join(states)}"] if names else []


def _refuse_taken_names(root: Path, found: Layout) -> None:
    for name, folder in found.links.items():
        if os.path.lexists(root / name) and (root / name).resolve() != (root / folder).resolve():
            raise ConfigError(
                f"package_dir installs {folder} as {name}, but {root / name} is something else",
                fix=f"give the folder its package's name: move it to src/{name}",
            )
