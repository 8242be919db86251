"""The PEP 517 and PEP 660 build backend. Flags come as config-settings or from the environment."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from opforge.base.context import Context
from opforge.base.errors import ConfigError, OpforgeError, explain
from opforge.toolchain.platforms import require_supported_host

if TYPE_CHECKING:
    from opforge.workflows.front_end import HookCall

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
    with _hook(config_settings) as call:
        return call.sdist_requirements()


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    with _hook(config_settings) as call:
        return call.wheel_requirements()


get_requires_for_build_editable = get_requires_for_build_wheel


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: ConfigSettings = None
) -> str:
    with _hook(config_settings) as call:
        return call.wheel_metadata(Path(metadata_directory)).name


def prepare_metadata_for_build_editable(
    metadata_directory: str, config_settings: ConfigSettings = None
) -> str:
    with _hook(config_settings) as call:
        return call.editable_metadata(Path(metadata_directory)).name


def build_sdist(sdist_directory: str, config_settings: ConfigSettings = None) -> str:
    with _hook(config_settings) as call:
        return call.sdist(Path(sdist_directory)).name


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _hook(config_settings) as call:
        return call.wheel(Path(wheel_directory)).name


def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _hook(config_settings) as call:
        return call.editable_wheel(Path(wheel_directory)).name


def _last_values(config_settings: ConfigSettings) -> dict[str, str]:
    """One value for each key. A key that was given twice arrives as a list."""
    items = (config_settings or {}).items()
    return {key: value[-1] if isinstance(value, list) else str(value) for key, value in items}


@contextmanager
def _hook(config_settings: ConfigSettings) -> Iterator["HookCall"]:
    """Sets up a hook's work, and turns its failure into a message and an exit status."""
    context = Context.of_this_process()
    try:
        require_supported_host()
        try:
            from opforge.workflows.front_end import HookCall  # it imports only on such a host

            yield HookCall(Path.cwd(), _last_values(config_settings), context)
        except ModuleNotFoundError as problem:  # only a build without isolation can lack one
            raise ConfigError(
                f"opforge needs the module {problem.name}, which is not installed",
                fix="build with isolation, or install opforge and its dependencies here first",
            ) from None
    except (OpforgeError, OSError, RuntimeError) as problem:
        error = explain(problem)
        context.log.error(str(error))
        raise SystemExit(error.exit_code) from None
