"""Chooses the torch for a build that a front end runs.

An ATen wheel pins the torch that built it, so any other than the user's would replace theirs.
Front ends hide warnings, so where theirs cannot be used, the build stops.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from opforge.base import documents, process
from opforge.base.context import Context
from opforge.base.errors import ConfigError
from opforge.base.versions import release_of
from opforge.inputs.probe_cache import ProbeCache
from opforge.plan.abi import abi_of
from opforge.project import metadata, requirements
from opforge.project.model import Project
from opforge.toolchain import target as targets
from opforge.toolchain.front_end import FrontEnd, is_isolated
from opforge.toolchain.target import Target

_USERS = "the environment to install into"


class TorchSearch:
    def __init__(self, project: Project, context: Context) -> None:
        self._project, self._context = project, context
        self._pins_torch = abi_of(project).uses_aten
        self._has_own_python = is_isolated(sys.prefix)  # pip's isolation may use the user's
        self.front_end = FrontEnd.of_parent_process(project.root, context.environ)

    def to_install(self, with_wheels: Sequence[str] = ()) -> str | None:
        """The torch that the front end must add to the build environment.

        Where the user has none, the first of these minor releases spares them a compile.
        """
        project, own = self._project, self._build_target
        if self._reusable_target or (own and not is_isolated(own.torch.folder)):
            return None
        if not (own or self._user_target or self._locked):
            allowed = self._build_specifiers & self._runtime_specifiers
            if release := next(allowed.filter(with_wheels), None):
                return f"torch=={release}.*"
        if not project.settings.build_torch:
            if self._locked and self._allows(self._locked):
                return f"torch=={self._locked}"
            if len(releases := {*map(release_of, self._locked_versions)}) == 1 and not self._locked:
                return "torch=={}.{}.*".format(*releases.pop())  # one extra for each kind of torch
            runtime, users = self._runtime_specifiers, self._user_target
            if self.front_end.syncs and not own and (runtime or not self._pins_torch):
                # What uv is about to lock, so that it fetches only one.
                return f"torch{runtime & f'>={project.min_torch or 2}'}"
            if self._pins_torch and users and self._allows(users.torch.version):
                return "torch=={}.{}.*".format(*release_of(users.torch.version))
        return None if own else requirements.torch(project)

    def target(self) -> Target:
        if found := self._reusable_target:
            return found
        if (own := self._build_target) is None:
            raise ConfigError(
                f"torch is not installed for {sys.executable}",
                fix="install it there first, or build with isolation",
            )
        if self._pins_torch and is_isolated(own.torch.folder):
            self._check_pin(own)
        return own

    def refuse_other_than_locked(self, found: Target) -> None:
        if not (self._pins_torch and self.front_end.syncs and is_isolated(found.torch.folder)):
            return
        locked = [self._locked] if self._locked else sorted(self._locked_versions)
        if {*map(release_of, locked)} - {release_of(found.torch.version)}:
            raise ConfigError(
                f"uv.lock has torch {' and '.join(locked)}, but {self._project.name} would be "
                f"built for torch {found.torch.version} alone",
                fix='add "dependencies" to `dynamic` in [project], so that uv locks the torch '
                "of the build; or remove torch from build-torch and build-system.requires",
            )

    def _check_pin(self, own: Target) -> None:
        users, version, settings = self._user_target, own.torch.version, self._project.settings
        if self._locked or self.front_end.syncs:
            return  # uv.lock, and not what is installed, is the user's choice
        is_named = bool(settings.build_torch or self._build_specifiers)
        major, minor = release_of(version)
        allows_newer = self._runtime_specifiers.contains(f"{major}.{minor + 1}")
        if users is None and allows_newer and self._hides_pin:
            raise ConfigError(
                f"{self._project.name} would be built for torch {version} alone, but uv reads only "
                "`dependencies` in [project], and may install another",
                fix='install torch first, or add "dependencies" to `dynamic` in [project]',
            )
        if users is None and not settings.build_torch:
            self._context.log.warn(
                f"build isolation picked torch {version}, and the wheel will need that one\n"
                "  fix: to build for another torch, install that first, or set build-torch"
            )
        differs = users and release_of(users.torch.version) != release_of(version)
        if users and differs and (self.front_end.is_pip or not is_named):
            raise ConfigError(
                f"build isolation picked torch {version}, and the wheel would need that one",
                f"yours: torch {users.torch.version} for {users.python.executable}",
                fix="allow yours in build-system.requires, or pass --no-build-isolation; "
                f"to build for torch {version}, install that one first",
            )

    @property
    def _hides_pin(self) -> bool:
        """Whether the front end resolves without asking for the metadata."""
        table = self._project.document["project"]
        is_static = "version" in table and "dependencies" not in table.get("dynamic", ())
        return is_static and self.front_end.is_uv and self.front_end.is_pip

    @cached_property
    def _build_target(self) -> Target | None:
        environ = self._context.environ
        return targets.find(sys.executable, "the build environment", environ, ProbeCache())

    @cached_property
    def _user_target(self) -> Target | None:
        """The torch that isolation hides. One that is too old will be upgraded."""
        for found in filter(None, self._hidden_targets()):
            floor = release_of(self._project.min_torch or "0")
            is_old = self._has_own_python and release_of(found.torch.version) < floor
            if not is_isolated(found.torch.folder) and (self._pins_torch or not is_old):
                return found
        return None

    def _hidden_targets(self) -> Iterator[Target | None]:
        front_end, cache = self.front_end, ProbeCache()
        if self._has_own_python:
            for python in front_end.pythons(self._project.root):
                yield targets.find(python, _USERS, front_end.environ, cache)
            return
        # pip's own isolation replaces PYTHONPATH, and turns off the packages in ~/.local.
        for environ in (front_end.environ, process.for_other_python(self._context.environ)):
            yield targets.find(sys.executable, _USERS, environ, cache)

    @cached_property
    def _reusable_target(self) -> Target | None:
        """The user's torch, if the build is to use it where it lies. That spares gigabytes too."""
        own, front_end = self._build_target, self.front_end
        if own and not (self._pins_torch and is_isolated(own.torch.folder)):
            return None
        if self._has_own_python:
            is_chosen = bool(self._project.settings.build_torch)
            if front_end.is_pip:
                is_wanted = self._pins_torch or not (is_chosen and front_end.is_uv)
            else:
                is_wanted = self._pins_torch and not (is_chosen or front_end.syncs or self._locked)
            if not is_wanted:
                return None
        users = self._user_target
        fits = users and release_of(users.python.version) == sys.version_info[:2]
        return users if users and fits and self._allows(users.torch.version) else None

    @cached_property
    def _locked(self) -> str | None:
        """The version of torch in uv.lock."""
        versions = self._locked_versions
        if len(versions) > 1 and self._user_target:  # as with one extra for each kind of torch
            versions = versions & {self._user_target.torch.version}
        return min(versions) if len(versions) == 1 else None

    @cached_property
    def _locked_versions(self) -> set[str]:
        if (file := self.front_end.lock_file(self._project.root)) is None:
            return set()
        try:
            packages: list[dict[str, Any]] = documents.read_toml(file)["package"]
            versions = {
                str(package["version"])
                for package in packages
                if package["name"] == "torch" and _applies(package.get("resolution-markers"))
            }
        except (ConfigError, OSError, KeyError, TypeError, ValueError):
            return set()
        # The lock may be outdated.
        return set(self._runtime_specifiers.filter(versions, prereleases=True))

    def _allows(self, version: str) -> bool:
        return self._build_specifiers.contains(version, prereleases=True)

    @cached_property
    def _build_specifiers(self) -> SpecifierSet:
        return _torch_specifiers(requirements.declared(self._project.document))

    @cached_property
    def _runtime_specifiers(self) -> SpecifierSet:
        project = self._project
        metadata.check_types(project.file, project.document)
        with suppress(KeyError, TypeError):  # [project] is checked only when the build starts
            return _torch_specifiers(metadata.requirements(project.file, project.document)[None])
        return SpecifierSet()


def _torch_specifiers(texts: list[str]) -> SpecifierSet:
    found = SpecifierSet()
    for text in texts:
        with suppress(InvalidRequirement):
            item = Requirement(text)
            if item.name.lower() == "torch" and (item.marker is None or item.marker.evaluate()):
                found &= item.specifier
    return found


def _applies(markers: list[str] | None) -> bool:
    return not markers or any(Marker(text).evaluate() for text in markers)
