"""The PEP 517 and PEP 660 build backend. Flags come as config-settings or from the environment."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from opforge import project as config
from opforge.base import log, process
from opforge.base.errors import ConfigError, OpforgeError
from opforge.base.probe_cache import ProbeCache
from opforge.cli import explain
from opforge.package import sdist
from opforge.package.packing import Identity
from opforge.project import flags
from opforge.toolchain import environments, target
from opforge.toolchain.target import Target
from opforge.workflows import building as pipeline

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

ConfigSettings = Mapping[str, str | list[str]] | None

_IDENTITY_KEYS = ("name", "version", "label")
_ISOLATED = re.compile(r"/(pip-build-env-|build-env-|builds-v\d+/)")  # pip, build, uv


def get_requires_for_build_sdist(config_settings: ConfigSettings = None) -> list[str]:
    return []


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    with _reporting():
        project = config.load(Path())
        requirements = environments.build_requirements(project)
        if _find_target() is None:
            requirements.append(environments.torch_requirement(project))
        return requirements


get_requires_for_build_editable = get_requires_for_build_wheel


def build_sdist(sdist_directory: str, config_settings: ConfigSettings = None) -> str:
    with _reporting():
        identity = _identity(config_settings)
        return sdist.build(config.load(Path()), Path(sdist_directory), identity).name


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _reporting():
        request, identity = _request(config_settings), _identity(config_settings)
        return pipeline.wheel(request, Path(wheel_directory), identity).name


def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _reporting():
        return pipeline.editable(_request(config_settings), Path(wheel_directory)).name


def _find_target() -> Target | None:
    """The build environment's torch, else the one that pip's isolation hides from it.

    The second is the torch that the package will run with, and it saves a download of gigabytes.
    """
    cache = ProbeCache()
    return target.find(sys.executable, "the build environment", cache) or target.find(
        sys.executable, "the environment to install into", cache, process.foreign_environment()
    )


def _values(config_settings: ConfigSettings) -> dict[str, str]:
    """A key that was given twice arrives as a list; the last value wins."""
    items = (config_settings or {}).items()
    return {key: value[-1] if isinstance(value, list) else str(value) for key, value in items}


def _identity(config_settings: ConfigSettings) -> Identity:
    values = _values(config_settings)
    return Identity(*(values.get(key) or None for key in _IDENTITY_KEYS))


def _request(config_settings: ConfigSettings) -> pipeline.Request:
    found = _find_target()
    if found is None:
        raise ConfigError(
            f"torch is not installed for {sys.executable}",
            fix="install it there first, or build with isolation",
        )
    _warn_of_isolation(found)
    given = {k: v for k, v in _values(config_settings).items() if k not in _IDENTITY_KEYS}
    return pipeline.Request(Path(os.getcwd()), found, given, flags.CONFIG_SETTINGS)


def _warn_of_isolation(found: Target) -> None:
    if not _ISOLATED.search(found.torch.folder):
        return
    settings = config.load(Path(), check_files=False).settings
    if settings.abi == "aten" and not settings.build_torch:
        log.warn(
            f"build isolation picked torch {found.torch.version}, and the wheel will need that one"
            "\n  fix: to build for your own torch, install it first and pass --no-build-isolation"
        )


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except (OpforgeError, OSError) as problem:
        error = explain(problem)
        log.error(str(error))
        raise SystemExit(error.exit_code) from None
