"""Sets up a build that pip, uv or build runs, usually in an isolated environment."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from opforge.base import files, ownership
from opforge.base.context import Context
from opforge.base.errors import ConfigError, near_match, suggest
from opforge.base.locks import locked
from opforge.inputs.probe_cache import ProbeCache
from opforge.package import relabel
from opforge.project import flags, read_only, requirements
from opforge.project.loading import load_settings
from opforge.project.model import Project
from opforge.toolchain import accelerators, target
from opforge.toolchain.front_end import is_isolated
from opforge.toolchain.target import Target
from opforge.workflows.building import BuildRequest
from opforge.workflows.front_end_torch import TorchSearch
from opforge.workflows.released_wheel import ReleasedWheels, offered

IDENTITY_KEYS = ("name", "version", "label")
_ORIGIN = "config-settings"


def build_requirements(root: Path, settings: Mapping[str, str], context: Context) -> list[str]:
    project = load_settings(root)
    offer = _released_wheels(project, settings, context)
    torch = TorchSearch(project, context).to_install(offer.torch_releases() if offer else ())
    return [*requirements.for_wheel(project), *([torch] if torch else [])]


def released_wheel(
    root: Path, settings: Mapping[str, str], out: Path, context: Context
) -> Path | None:
    """Put the wheel that a release built for this setup into `out`, if it can spare a compile."""
    found = _fetch_released(root, settings, context)
    return found and relabel.with_version(*found, out, context.environ)


def released_metadata(
    root: Path, settings: Mapping[str, str], out: Path, context: Context
) -> Path | None:
    found = _fetch_released(root, settings, context)
    return found and relabel.dist_info_with_version(*found, out)


def _fetch_released(
    root: Path, settings: Mapping[str, str], context: Context
) -> tuple[Path, str] | None:
    project = load_settings(root)
    if (offer := _released_wheels(project, settings, context)) is None:
        return None
    search = TorchSearch(project, context)
    search.refuse_other_than_locked(found := search.target())
    return offer.fetch(found.torch)


def _released_wheels(
    project: Project, settings: Mapping[str, str], context: Context
) -> ReleasedWheels | None:
    """A release builds its own wheels under a label, and so is offered none."""
    if "index" not in project.settings.release or any(map(settings.get, IDENTITY_KEYS)):
        return None
    given = _own_flags(project, settings, context)
    choices = flags.read(project, given, _ORIGIN, accelerators.built_in_flags(), context)
    return offered(project, choices, context)


@contextmanager
def requested_build(
    root: Path, settings: Mapping[str, str], context: Context, *, compiles: bool
) -> Iterator[tuple[BuildRequest, Context]]:
    """Yields the request, and the context to carry it out in."""
    project = load_settings(root)
    given = _own_flags(project, settings, context)
    search = TorchSearch(project, context)
    found = search.target()
    if compiles:
        search.refuse_other_than_locked(found)
    if is_isolated(sys.prefix) and not is_isolated(found.python.executable):
        # As under pip's own isolation, the target is to see the build's requirements too.
        folders = [sysconfig.get_path("platlib"), search.front_end.environ.get("PYTHONPATH")]
        context = context.with_variables({"PYTHONPATH": os.pathsep.join(filter(None, folders))})
    if not (compiles and is_isolated(found.python.executable)):
        yield BuildRequest(root, found, given, _ORIGIN), context
        return
    with _at_a_fixed_path(project, search, context) as fixed:
        yield BuildRequest(root, fixed, given, _ORIGIN), context


@contextmanager
def _at_a_fixed_path(project: Project, search: TorchSearch, context: Context) -> Iterator[Target]:
    """Each isolated environment has a new path, which alone would make everything compile again."""
    folder = read_only.with_writable_folders(project, context.environ).build_root / "isolated"
    link = folder / "environment"

    def point_at(environment: str | Path) -> None:
        files.remove(link)
        link.symlink_to(environment)

    with locked(folder / "lock", f"another build of {project.name}", context.log):
        ownership.create(folder.parent / ".gitignore", "*\n")
        point_at(sys.prefix)
        try:
            yield target.require(link, "the build environment", context.environ, ProbeCache())
        finally:
            # The environment is about to go, and an editor still needs torch's headers.
            if search.front_end.syncs and (pythons := search.front_end.pythons(project.root)):
                point_at(Path(pythons[0]).parents[1])
            else:
                files.remove(link)


def _own_flags(project: Project, settings: Mapping[str, str], context: Context) -> dict[str, str]:
    """uv gives the same settings to every package that it builds, whatever its backend."""
    built_in = accelerators.built_in_flags().for_project(project)
    names = [*built_in.switches, *built_in.options, *project.settings.flags]
    known = [*names, *filter(None, map(flags.opposite, names)), *IDENTITY_KEYS]
    spelled = {name.upper(): name for name in known}
    given = {}
    for key, value in settings.items():
        looks_like_a_flag = re.fullmatch(r"(?!CMAKE_|SKBUILD_)[A-Z][A-Z0-9_]*", key)
        meant = near_match(key.upper().replace("-", "_").lstrip("_"), spelled, cutoff=0.8)
        if key in known:
            given[key] = value
        elif meant or looks_like_a_flag:
            fix = f"did you mean '{spelled[meant]}'?" if meant else suggest(key, known)
            raise ConfigError(f"unknown flag {key} ({_ORIGIN})", fix=fix)
        else:
            context.log.warn(f"{key} ({_ORIGIN}) is not a setting of opforge, and has no effect")
    return {key: value for key, value in given.items() if key not in IDENTITY_KEYS}
