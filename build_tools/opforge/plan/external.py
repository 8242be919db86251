"""Gives each `{NAME}` folder a place in the build folder, so commands are the same everywhere."""

import os
from collections.abc import Iterable
from pathlib import Path

from opforge.base.errors import ConfigError, near_match
from opforge.cxx import flag_paths
from opforge.plan.model import EXTERNAL_FOLDER, PackageFolder
from opforge.project import named_folders
from opforge.project.model import Project
from opforge.toolchain.survey import Toolchain


class ExternalFolders:
    """Notes which generators and packages were asked for."""

    def __init__(self, project: Project, toolchain: Toolchain, build_dir: Path) -> None:
        self._project, self._toolchain = project, toolchain
        self._folder = build_dir / EXTERNAL_FOLDER
        self.generators: dict[str, list[str]] = {}
        self.links: dict[str, str] = {}

    def path(self, path: str) -> str:
        """Any other path is returned as it is."""
        named = named_folders.split(self._project.root, path)
        if named is None:
            return path
        name, below = named
        if name in self._project.settings.generators:
            self.generators[name] = self._command(name)
        elif name in self._toolchain.packages:
            self.links[name] = self._toolchain.packages[name]
        elif self._toolchain.target.torch.is_installed:
            raise self._not_found(name)
        return os.path.join(self._folder, name, below).removesuffix("/")

    def paths(self, paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.path, paths))

    def flags(self, words: Iterable[str]) -> list[str]:
        return flag_paths.rewrite(words, self.path)

    def link_to(self, name: str, folder: str) -> str:
        self.links[name] = folder
        return str(self._folder / name)

    def package_folders(self, link_flags: Iterable[str]) -> list[PackageFolder]:
        """Those from which these flags may take a shared library."""
        found = []
        for path in flag_paths.find(link_flags):
            name, below = named_folders.split(self._project.root, path) or ("", "")
            if name in self._toolchain.packages and not below.endswith((".a", ".o")):
                folder = os.path.dirname(below) if ".so" in os.path.basename(below) else below
                tops = (name.replace(".", "/"), self._toolchain.packages[name])
                found.append(PackageFolder(*(os.path.normpath(f"{top}/{folder}") for top in tops)))
        return found

    def _command(self, name: str) -> list[str]:
        generators, own = self._project.settings.generators, str(self._folder / name)
        words = [word.replace(f"{{{name}}}", own) for word in generators[name]]
        parts = [named_folders.option_and_value(word) for word in words]
        named = named_folders.names_in_paths(self._project.root, (value for _, value in parts))
        for other in generators.keys() & named:
            raise ConfigError(
                f"the generator '{name}' cannot read the output of '{other}'",
                fix="let one script do the work of both",
            )
        return [option + self.path(value) for option, value in parts]

    def _not_found(self, name: str) -> ConfigError:
        generator = near_match(name, self._project.settings.generators)
        return ConfigError(
            f"{self._project.file} names {{{name}}}, which is neither a generator nor a package "
            f"that {self._toolchain.target.python.executable} can import",
            fix=f"did you mean {{{generator}}}?"
            if generator
            else f"install the distribution that provides `import {name}` there, "
            "and list it in build-system.requires for pip and uv",
        )
