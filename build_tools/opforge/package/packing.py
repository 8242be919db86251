"""The metadata that setuptools writes for a [tool.opforge] project.

setuptools ignores computed requirements beside static ones, so it is given a staged project with a
resolved pyproject.toml.
"""

import copy
import importlib.metadata
import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet

from opforge.base import files, process
from opforge.base.context import Environ
from opforge.base.errors import ConfigError, OpforgeError, disk_full
from opforge.package import dist_info, git_version
from opforge.package.contents import Contents
from opforge.package.dist_info import Identity
from opforge.plan.abi import abi_of
from opforge.plan.checks import PYTHON_FOR_OPERATORS
from opforge.plan.model import WheelTag
from opforge.project.metadata import directives, license_patterns, requirements
from opforge.project.model import Project

_NOT_STAGED = ("build", "pyproject.toml", "setup.py", "setup.cfg", "MANIFEST.in")
_CALL_HOOK = (
    f"{process.WITHOUT_WORKING_FOLDER}; import setuptools.build_meta as b; "
    "print(b.prepare_metadata_for_build_wheel(sys.argv[1]))"
)


@dataclass(frozen=True)
class Metadata:
    identity: Identity = field(default_factory=Identity)
    requirements: dict[str | None, list[str]] = field(default_factory=dict)
    """Computed requirements by extra; None holds the unconditional ones."""


def core_metadata(project: Project, metadata: Metadata, environ: Environ) -> str:
    """The text of METADATA."""
    members = _written_by_setuptools(project, metadata, environ)
    return files.content(members[f"{dist_info.folder_of(members)}/METADATA"]).decode()


def dist_info_of(project: Project, metadata: Metadata, tag: WheelTag, environ: Environ) -> Contents:
    members = _written_by_setuptools(project, metadata, environ)
    lines = [
        "Wheel-Version: 1.0",
        f"Generator: setuptools ({importlib.metadata.version('setuptools')})",
        f"Root-Is-Purelib: {str(tag.platform == 'any').lower()}",
        f"Tag: {'-'.join(tag)}",
    ]
    return members | {f"{dist_info.folder_of(members)}/WHEEL": "\n".join([*lines, "\n"]).encode()}


def _written_by_setuptools(project: Project, metadata: Metadata, environ: Environ) -> Contents:
    table = _project_table(project, metadata, environ)
    with files.scratch_folder() as scratch:
        stage, out = scratch / "project", scratch / "out"
        _stage(project, table, stage)
        out.mkdir()
        # Wherever setuptools-scm is installed, it would ask git for files to add.
        env = {**environ, "SETUPTOOLS_SCM_IGNORE_VCS_ROOTS": os.path.realpath(stage)}
        # -B, because reading a dynamic version may import the project.
        command = [sys.executable, "-B", "-c", _CALL_HOOK, str(out)]
        result = process.attempt(command, cwd=stage, env=env)
        if result.returncode != 0:
            raise _refusal(project, result.stderr)
        written = filter(Path.is_file, (out / result.stdout.splitlines()[-1]).rglob("*"))
        return {str(file.relative_to(out)): file.read_bytes() for file in written}


def _refusal(project: Project, stderr: str) -> OpforgeError:
    reasons = [line for line in stderr.splitlines() if line and not line.startswith(" ")]
    if reasons and "No space left" in reasons[-1]:
        return disk_full()
    imported = "read_attr" in stderr  # it imports a module unless the value is a literal
    return ConfigError(
        f"setuptools cannot pack {project.name}",
        *[line for line in reasons if not line.startswith(("Traceback", "During"))][-2:],
        fix="let `attr` in [tool.setuptools.dynamic] name a string literal, as in _version.py"
        if imported
        else f"correct the [project] table of {project.file}",
    )


def _stage(project: Project, table: dict[str, Any], stage: Path) -> None:
    stage.mkdir()
    for entry in project.root.iterdir():  # for the readme, licences and a dynamic version
        if entry.name not in _NOT_STAGED and entry.suffix != ".egg-info":
            (stage / entry.name).symlink_to(entry)
    setuptools = {
        "packages": [],
        "package-dir": {n: str(f.relative_to(project.root)) for n, f in project.packages.items()},
        "dynamic": directives(project.document | {"project": table}),
    }
    document = {"project": table, "tool": {"setuptools": setuptools}}
    (stage / "pyproject.toml").write_text(tomlkit.dumps(document), encoding="utf-8")


def _project_table(project: Project, metadata: Metadata, environ: Environ) -> dict[str, Any]:
    table: dict[str, Any] = copy.deepcopy(project.document["project"])
    identity = metadata.identity
    table["name"] = identity.name or table["name"]
    if identity.version or identity.label:
        table["version"] = identity.version_for(identity.version or version(project, environ))
    if "license-files" in table:
        table["license-files"] = license_patterns(project.root, table["license-files"])
    pythons = SpecifierSet(table.get("requires-python", ""))
    # A torch that has the stable ABI excludes 3.9 itself.
    if project.settings.ops and abi_of(project).uses_aten and "3.9.99" in pythons:
        table["requires-python"] = str(pythons & f">={PYTHON_FOR_OPERATORS}")
    required = requirements(project.file, project.document)
    for extra, computed in metadata.requirements.items():
        required[extra] = list(dict.fromkeys([*required.get(extra, ()), *computed]))
    table["dependencies"] = required.pop(None)
    table["optional-dependencies"] = required
    table["dynamic"] = [name for name in table.get("dynamic", ()) if name not in table]
    return table


def with_git_version(project: Project, identity: Identity, environ: Environ) -> Identity:
    """Fills in the version from git, which setuptools cannot find in the staged project."""
    return replace(identity, version=identity.version or git_version.current(project, environ))


def version(project: Project, environ: Environ) -> str:
    if written := project.document["project"].get("version") or git_version.current(
        project, environ
    ):
        return str(written)
    lines = core_metadata(project, Metadata(), environ).splitlines()
    return next(line.removeprefix("Version: ") for line in lines if line.startswith("Version: "))
