"""The work of the backend's hooks, for pip, uv or build, usually in an isolated environment."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

from opforge.base import files, ownership
from opforge.base.context import Context
from opforge.base.errors import BuildError, ConfigError, near_match, suggest
from opforge.base.locks import locked
from opforge.compile.shards import Shard
from opforge.inputs.probe_cache import ProbeCache
from opforge.package import relabel, release_note
from opforge.package.dist_info import Identity
from opforge.plan.abi import abi_of, with_chosen_abi
from opforge.project import flags, requirements, work_folders
from opforge.project.loading import load_settings
from opforge.release.released_wheels import ReleasedWheels, variables_that_differ
from opforge.toolchain import accelerators, installer_caches, target
from opforge.toolchain.front_end import is_isolated
from opforge.toolchain.target import Target
from opforge.workflows import wheel
from opforge.workflows.building import BuildRequest
from opforge.workflows.front_end_torch import TorchSearch
from opforge.workflows.routes import route_of
from opforge.workflows.shard import compile_shard

_IDENTITY_KEYS = ("name", "version", "label")
_SHARD, _ORIGIN = "shard", "config-settings"


class HookCall:
    """One call of a hook, with its config-settings. Each method returns what the hook asks for."""

    def __init__(self, root: Path, settings: Mapping[str, str], context: Context) -> None:
        self._project, self._settings, self._context = load_settings(root), settings, context
        self._identity = Identity(*(settings.get(key) or None for key in _IDENTITY_KEYS))
        self._route = route_of(root)
        with suppress(ConfigError):  # a build reports it, and an sdist needs no flags
            choices = accelerators.read_flags(self._project, self._flags, _ORIGIN, context)
            self._project = with_chosen_abi(self._project, choices)
        self._search = TorchSearch(self._project, context)

    def sdist_requirements(self) -> list[str]:
        if self._project.build_imports_torch:
            return self.wheel_requirements()
        return requirements.for_sdist(self._project)

    def wheel_requirements(self) -> list[str]:
        torch = self._search.to_install(self._released.torch_releases() if self._released else ())
        return [*requirements.for_wheel(self._project), *([torch] if torch else [])]

    def sdist(self, out: Path) -> Path:
        if not self._project.build_imports_torch:
            plain = BuildRequest(self._project.root, None, {})
            return self._route.build_sdist(plain, out, self._identity, self._context)
        with self._request(compiles=False) as (request, context):
            return self._route.build_sdist(request, out, self._identity, context)

    def wheel_metadata(self, out: Path) -> Path:
        if released := self._download_released():
            written = relabel.dist_info_with_version(*released, out)
        else:
            with self._request(compiles=False) as (request, context):
                written = self._route.write_metadata(request, "wheel", self._identity, out, context)
        self._forget_metadata()
        return written

    def wheel(self, out: Path) -> Path:
        if share := self._settings.get(_SHARD):  # from `opforge release --shard`
            with self._request(compiles=True) as (request, context):
                compile_shard(request, Shard.parse(share), context)
            raise BuildError("a share makes no wheel", fix=f"build once more, without '{_SHARD}'")
        if released := self._download_released():
            written = relabel.with_version(*released, out, self._context.environ)
        else:
            with self._request(compiles=True) as (request, context):
                written = wheel.build_wheel(request, out, self._identity, context)
        return installer_caches.forget_wheel(written, self._search.front_end, self._project.root)

    def editable_metadata(self, out: Path) -> Path:
        with self._request(compiles=False) as (request, context):
            written = self._route.write_metadata(request, "rebuild", Identity(), out, context)
        self._forget_metadata()
        return written

    def editable_wheel(self, out: Path) -> Path:
        with self._request(compiles=True) as asked, self._route.in_place(*asked) as built:
            written = built.pack_link(out)
        return installer_caches.forget_wheel(written, self._search.front_end, self._project.root)

    def _forget_metadata(self) -> None:
        """Each `uv run` then asks again, so only a pin of torch is worth it."""
        if abi_of(self._project).uses_aten:
            installer_caches.forget_metadata(self._search.front_end, self._project.root)

    @cached_property
    def _released(self) -> ReleasedWheels | None:
        """The wheels of this released sdist, unless its user or a release wants it compiled."""
        project, context = self._project, self._context
        if "index" not in project.settings.release or self._identity != Identity():
            return None
        choices = accelerators.read_flags(project, self._flags, _ORIGIN, context)
        if choices.requested(flags.USE_RELEASED_WHEEL) is False:
            return None
        note = release_note.read(project.root)
        front_end = self._search.front_end
        if note is None or front_end.refuses_wheels_of(note.stem.partition("-")[0]):
            return None
        if names := variables_that_differ(project, note, choices, context):
            context.log.warn(f"no released wheel has your {', '.join(names)}, so it is compiled")
            return None
        certificates = front_end.pip_setting("cert")
        network = {
            "PIP_CERT": certificates and str(front_end.folder / os.path.expanduser(certificates)),
            "PIP_PROXY": front_end.pip_setting("proxy"),
        }
        return ReleasedWheels(note, choices, context.with_variables(network))

    def _download_released(self) -> tuple[Path, str] | None:
        if self._released is None:
            return None
        self._search.refuse_other_than_locked(found := self._search.target())
        return self._released.download(found.torch, self._build_root)

    @property
    def _build_root(self) -> Path:
        return work_folders.with_writable_folders(self._project, self._context.environ).build_root

    @contextmanager
    def _request(self, *, compiles: bool) -> Iterator[tuple[BuildRequest, Context]]:
        """Yields the request for a build, and the context to carry it out in."""
        root, given, search, context = self._project.root, self._flags, self._search, self._context
        found = search.target()
        if compiles:
            search.refuse_other_than_locked(found)
        if is_isolated(sys.prefix) and not is_isolated(found.python.executable):
            # As under pip's own isolation, the target is to see the build's requirements too.
            folders = [sysconfig.get_path("platlib"), search.front_end.environ.get("PYTHONPATH")]
            context = context.with_variables({"PYTHONPATH": os.pathsep.join(filter(None, folders))})
        moves = compiles and is_isolated(found.python.executable)
        with self._at_a_fixed_path() if moves else nullcontext(found) as chosen:
            yield BuildRequest(root, chosen, given, _ORIGIN), context

    @contextmanager
    def _at_a_fixed_path(self) -> Iterator[Target]:
        """Yields the isolated environment behind a link: a new path would recompile everything."""
        project, context, front_end = self._project, self._context, self._search.front_end
        folder = self._build_root / "isolated"
        link = folder / "environment"
        with locked(folder / "lock", f"another build of {project.name}", context.log):
            ownership.create(folder.parent / ".gitignore", "*\n")
            files.remove(link)
            link.symlink_to(sys.prefix)
            try:
                yield target.require(link, "the build environment", context.environ, ProbeCache())
            finally:
                files.remove(link)
                # The environment is about to go, and an editor still needs torch's headers.
                if front_end.syncs and (pythons := front_end.pythons(project.root)):
                    link.symlink_to(Path(pythons[0]).parents[1])

    @cached_property
    def _flags(self) -> dict[str, str]:
        """The flags among the settings. uv gives the same ones to every backend that it calls."""
        built_in = accelerators.built_in_flags().for_project(self._project)
        names = [*built_in.switches, *built_in.options, *self._project.settings.flags]
        known = [*names, *filter(None, map(flags.opposite, names)), *_IDENTITY_KEYS, _SHARD]
        spelled = {name.upper(): name for name in known}
        for key in (key for key in self._settings if key not in known):
            match = near_match(key.upper().replace("-", "_").lstrip("_"), spelled, cutoff=0.8)
            if match or re.fullmatch(r"(?!CMAKE_|SKBUILD_)[A-Z][A-Z0-9_]*", key):
                fix = f"did you mean '{spelled[match]}'?" if match else suggest(key, known)
                raise ConfigError(f"unknown flag {key} ({_ORIGIN})", fix=fix)
            self._context.log.warn(
                f"{key} ({_ORIGIN}) is not a setting of opforge, and has no effect"
            )
        wanted = {*known} - {*_IDENTITY_KEYS, _SHARD}
        return {key: value for key, value in self._settings.items() if key in wanted}
