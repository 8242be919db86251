"""Finds where a setup.py takes its version from, so that it stays in that one place."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_version

from opforge.base import process
from opforge.base.errors import ConfigError
from opforge.project import requirements
from opforge.setup_py.simulation.setup_run import SetupRun
from opforge.setup_py.simulation.simulator import Simulator

_UNSTATED = "0.0.0"
_VERSION_TOOL = re.compile(r"scm|version|^pbr$")
_LITERAL = re.compile(r"""["'=] *(v?\d[\w.!-]*)(?=["']|$)""", re.MULTILINE)
_ASSIGNMENT = re.compile(r"""^__version__ *(?:: *str *)?= *["'](.+?)["'] *(?:#.*)?$""", re.M)


class VersionSource(NamedTuple):
    """With neither, the version is written out, or pyproject.toml has it already."""

    attribute: str | None = None
    scm: dict[str, Any] | None = None
    """The options to add to [tool.setuptools_scm]."""


def source(
    simulator: Simulator, run: SetupRun, document: dict[str, Any], notes: list[str]
) -> VersionSource:
    """`document` is the pyproject.toml that the project has."""
    root, tools = simulator.copy.original, document.get("tool", {})
    version, _, label = run.metadata["version"].partition("+")
    _require_tools(simulator, version)
    if "version" not in document.get("project", {}).get("dynamic", ["version"]):
        return VersionSource()
    if run.scm_options is not None:
        given = {k: v for k, v in run.scm_options.items() if v is not None and k != "relative_to"}
        paths = {"root", "version_file", "write_to"} & given.keys()
        return VersionSource(scm=given | {k: os.path.relpath(root / given[k], root) for k in paths})
    is_computed = not any(_states(root / n, _LITERAL, version) for n in ("setup.py", "setup.cfg"))
    if is_computed and _is_described_by_git(simulator, version):
        notes.append("how setup.py spells a version between tags: setuptools-scm now does that")
        return VersionSource(scm={})
    if "version" in tools.get("setuptools", {}).get("dynamic", {}):
        return VersionSource()
    if isinstance(tools.get("setuptools_scm"), dict) and not run.states_version:
        return VersionSource(scm={})
    if label:
        notes.append(f"the label +{label} of the version: `opforge release` adds its own")
    if is_computed and (run.states_version or version != _UNSTATED):
        for member, path in sorted(run.files.items()):
            module = re.fullmatch(r"(\w+)/(?:__init__|(_*version_*))\.py", member)
            if module and _states(root / path, _ASSIGNMENT, version):
                return VersionSource(".".join(filter(None, [*module.groups(), "__version__"])))
        notes.append(f"the code that computes the version: it is now fixed at {version}")
    return VersionSource()


def _require_tools(simulator: Simulator, version: str) -> None:
    """Without them, the version is silently 0.0.0."""
    wanted = simulator.tools.requirements
    names = [text for text in wanted if _VERSION_TOOL.search(requirements.name_of(text))]
    if names and version == _UNSTATED and not simulator.has_tools:
        raise ConfigError(
            f"setup.py takes its version from {' '.join(names)}, which could not be installed",
            fix="check the network and pip's settings, "
            f"or install it for {simulator.target.python.executable} yourself",
        )


def _is_described_by_git(simulator: Simulator, version: str) -> bool:
    """Whether setup.py asks git for the last tag, and its version begins with that."""
    if not any(re.search(r"\bgit\b.* describe\b", text) for text in simulator.noted["programs"]):
        return False
    command, root = ["git", "describe", "--tags", "--abbrev=0"], simulator.copy.original
    tag = process.attempt(command, cwd=root, env=simulator.context.environ).stdout
    number = re.search(r"\d[\d.]*\d", tag)
    return bool(number and version.startswith(number[0]))


def _states(file: Path, pattern: re.Pattern[str], version: str) -> bool:
    """setuptools respells a version: 1.0-beta1 becomes 1.0b1."""
    found = pattern.findall(file.read_text(errors="replace")) if file.is_file() else []
    return version in (canonicalize_version(text, strip_trailing_zero=False) for text in found)
