"""Chooses the target: `--python`, an active environment, the project's .venv, or the tool's own."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from opforge.base.context import Context, Environ
from opforge.base.errors import OpforgeError
from opforge.base.versions import release_of
from opforge.inputs.probe_cache import ProbeCache
from opforge.project import metadata, requirements
from opforge.project.model import Project
from opforge.toolchain import target as targets
from opforge.toolchain.environments import VirtualEnvironment, uv_environment
from opforge.toolchain.target import Target

_OWN = "made by opforge"


def own_environment(project: Project) -> VirtualEnvironment:
    return VirtualEnvironment(project.build_root / "venv")


def existing_target(
    project: Project | None,
    python: str | None,
    environ: Environ,
    cache: ProbeCache,
    root: Path | None = None,
) -> Target | None:
    """The first environment that has torch. `root` is for a folder with no project yet."""
    if python:
        return targets.require(python, "--python", environ, cache)
    prefixes = {
        "the active environment": environ.get("VIRTUAL_ENV"),
        "the active conda environment": environ.get("CONDA_PREFIX"),
        "the environment of opforge": sys.prefix if sys.prefix != sys.base_prefix else None,
    }
    for origin, prefix in prefixes.items():
        exists = prefix and os.path.exists(f"{prefix}/bin/python")
        if exists and (target := targets.find(f"{prefix}/bin/python", origin, environ, cache)):
            return target
    root = project.root if project else root
    if root and (target := _in_project_environment(root, environ, cache)):
        floor = project.min_torch if project else None
        if release_of(target.torch.version) >= release_of(floor or "0"):
            return target
    if project and (own := own_environment(project)).has(_own_requirements(project)):
        return targets.find(own.python, _OWN, environ, cache) if own.python.exists() else None
    return None


def _in_project_environment(root: Path, environ: Environ, cache: ProbeCache) -> Target | None:
    """The project's .venv as a target. Nobody asked for it, so a damaged one is passed over."""
    for folder in dict.fromkeys([uv_environment(root, environ), root / ".venv"]):
        with suppress(OpforgeError):
            if target := targets.find(folder / "bin/python", "the project's .venv", environ, cache):
                return target
    return None


def target_installing_if_needed(
    project: Project, python: str | None, context: Context, cache: ProbeCache
) -> Target:
    if target := existing_target(project, python, context.environ, cache):
        return target
    own = own_environment(project)
    with context.log.step(f"No active environment has torch: installing one in {own.folder}"):
        own.create(sys.executable, context.environ)
        own.install(_own_requirements(project), context)
    return targets.require(own.folder, _OWN, context.environ, cache)


def target_without_installing(
    project: Project, python: str | None, context: Context, cache: ProbeCache
) -> Target:
    """The target, or only a description of the environment that a build would make."""
    if target := existing_target(project, python, context.environ, cache):
        return target
    origin = f"a build will install {requirements.torch(project)} there"
    return targets.not_yet_installed(own_environment(project).python, origin, context.environ)


def _own_requirements(project: Project) -> list[str]:
    dependencies = metadata.requirements(project.file, project.document)[None]
    wanted = [requirements.torch(project), "numpy", *dependencies]  # torch warns without numpy
    return [*wanted, *(text for text in requirements.for_target(project) if text not in wanted)]
