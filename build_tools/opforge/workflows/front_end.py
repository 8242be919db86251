"""Finds torch for a build that pip, build or uv runs, usually in an isolated environment."""

import re
import sys
from pathlib import Path

from opforge.base import process
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.base.probe_cache import ProbeCache
from opforge.plan.abi import abi_of
from opforge.project import requirements
from opforge.project.loading import load_settings
from opforge.toolchain import target
from opforge.toolchain.target import Target

_ISOLATED = re.compile(r"/(pip-build-env-|build-env-|builds-v\d+/)")  # pip, build, uv


def build_requirements(root: Path, context: Context) -> list[str]:
    project = load_settings(root)
    has_torch = _find_target(context.environ) is not None
    return [*requirements.for_wheel(project), *([] if has_torch else [requirements.torch(project)])]


def require_target(root: Path, context: Context) -> Target:
    found = _find_target(context.environ)
    if found is None:
        raise ConfigError(
            f"torch is not installed for {sys.executable}",
            fix="install it there first, or build with isolation",
        )
    if _ISOLATED.search(found.torch.folder):
        project = load_settings(root)
        if abi_of(project).uses_aten and not project.settings.build_torch:
            context.log.warn(
                f"build isolation picked torch {found.torch.version}, and the wheel will need that "
                "one\n  fix: to build for your own torch, install it first and pass "
                "--no-build-isolation"
            )
    return found


def _find_target(environ: Environ) -> Target | None:
    """The build environment's torch, else the one that pip's isolation hides from it.

    The second is the torch that the package will run with, and it saves a download of gigabytes.
    """
    cache, unhidden = ProbeCache(), process.for_other_python(environ)
    own = target.find(sys.executable, "the build environment", environ, cache)
    return own or target.find(sys.executable, "the environment to install into", unhidden, cache)
