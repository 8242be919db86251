"""The PEP 517 and PEP 660 build backend. Flags come as config-settings or from the environment.

Each hook imports its workflow only after the host has been checked.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from opforge.base.context import Context
from opforge.base.errors import ConfigError, OpforgeError, explain
from opforge.toolchain.platforms import require_supported_host

if TYPE_CHECKING:
    from opforge.package.dist_info import Identity
    from opforge.workflows.building import BuildRequest

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

ConfigSettings = Mapping[str, str | list[str]] | None


def get_requires_for_build_sdist(config_settings: ConfigSettings = None) -> list[str]:
    with _reporting_errors():
        from opforge.project import loading, requirements

        project = loading.load_settings(Path.cwd())
    if project.is_setup_py:  # it imports torch, whatever it is asked for
        return get_requires_for_build_wheel(config_settings)
    return requirements.for_sdist(project)


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    with _reporting_errors() as context:
        from opforge.workflows import front_end

        return front_end.build_requirements(Path.cwd(), _values(config_settings), context)


get_requires_for_build_editable = get_requires_for_build_wheel


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: ConfigSettings = None
) -> str:
    with _reporting_errors() as context:
        from opforge.workflows.front_end import released_metadata

        out = Path(metadata_directory)
        if found := released_metadata(Path.cwd(), _values(config_settings), out, context):
            return found.name
    with _requested(config_settings, compiles=False) as (request, context):
        from opforge.workflows import wheel

        identity = _identity(config_settings)
        return wheel.prepare_metadata(request, out, identity, context).name


def prepare_metadata_for_build_editable(
    metadata_directory: str, config_settings: ConfigSettings = None
) -> str:
    with _requested(config_settings, compiles=False) as (request, context):
        from opforge.workflows import rebuild

        return rebuild.prepare_metadata(request, Path(metadata_directory), context).name


def build_sdist(sdist_directory: str, config_settings: ConfigSettings = None) -> str:
    with _reporting_errors() as context:
        from opforge.workflows import building, wheel

        if not building.is_setup_py(Path.cwd()):
            identity = _identity(config_settings)
            return wheel.build_sdist(Path.cwd(), Path(sdist_directory), identity, context).name
    with _requested(config_settings, compiles=False) as (request, context):
        return wheel.sdist_of_setup_py(request, Path(sdist_directory), context).name


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _reporting_errors() as context:
        from opforge.workflows.front_end import released_wheel

        out = Path(wheel_directory)
        if found := released_wheel(Path.cwd(), _values(config_settings), out, context):
            return found.name
    with _requested(config_settings, compiles=True) as (request, context):
        from opforge.workflows import wheel

        identity = _identity(config_settings)
        return wheel.build_wheel(request, out, identity, context).name


def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _requested(config_settings, compiles=True) as (request, context):
        from opforge.workflows import rebuild

        return rebuild.editable_wheel(request, Path(wheel_directory), context).name


def _values(config_settings: ConfigSettings) -> dict[str, str]:
    """A key that was given twice arrives as a list; the last value wins."""
    items = (config_settings or {}).items()
    return {key: value[-1] if isinstance(value, list) else str(value) for key, value in items}


def _identity(config_settings: ConfigSettings) -> "Identity":
    from opforge.package.dist_info import Identity
    from opforge.workflows.front_end import IDENTITY_KEYS

    values = _values(config_settings)
    return Identity(*(values.get(key) or None for key in IDENTITY_KEYS))


@contextmanager
def _requested(
    config_settings: ConfigSettings, *, compiles: bool
) -> Iterator[tuple["BuildRequest", Context]]:
    with _reporting_errors() as context:
        from opforge.workflows.front_end import requested_build

        with requested_build(
            Path.cwd(), _values(config_settings), context, compiles=compiles
        ) as build:
            yield build


@contextmanager
def _reporting_errors() -> Iterator[Context]:
    context = Context.of_this_process()
    try:
        require_supported_host()
        try:
            yield context
        except ModuleNotFoundError as problem:  # only a build without isolation can lack one
            raise ConfigError(
                f"opforge needs the module {problem.name}, which is not installed",
                fix="build with isolation, or install opforge and its dependencies here first",
            ) from None
    except (OpforgeError, OSError, RuntimeError) as problem:
        error = explain(problem)
        context.log.error(str(error))
        raise SystemExit(error.exit_code) from None
