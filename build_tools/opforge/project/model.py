"""A project: its checked settings, the files that they name, and where the tool keeps its own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from opforge.project import named_folders
from opforge.project.globs import walk
from opforge.project.settings import FIRST_STABLE_TORCH, BinarySettings, Flag, Inputs, Settings

BUILD_FOLDER = "build/opforge"
STATE_FOLDER = ".opforge"
SETUP_PY, SCIKIT_BUILD = "setup.py", "scikit-build-core"


@dataclass(frozen=True)
class Project:
    root: Path
    document: dict[str, Any]
    settings: Settings
    matches: dict[tuple[str, ...], tuple[str, ...]]
    """For each list of source patterns, its files relative to the root."""
    stand_in: Path | None = None
    """Takes the root's place for what a build writes, if the root is read-only."""
    has_own_build: bool = False
    """Its `builder` says what to build. Until that has run, it has no packages and no libraries."""
    builder: str = SETUP_PY
    replaces_aten: bool = False
    """It was written for ATen, and its settings have been changed to the stable ABI."""
    build_imports_torch: bool = False
    """Whether its own build code needs a torch that imports, even to make an sdist."""
    build_switches: Mapping[str, Flag] = field(default_factory=dict)
    """The built-in flags that only its kind of build has."""
    build_options: tuple[str, ...] = ()
    """Likewise, those that take text."""
    variables_read: tuple[str, ...] = ()
    """Those that its own build code was seen to read, once a release has run that."""

    @property
    def file(self) -> Path:
        return self.root / "pyproject.toml"

    @property
    def name(self) -> str:
        return str(self.document["project"]["name"])

    @property
    def file_name(self) -> str:
        """The name as wheels and sdists spell it."""
        return underscored(self.name)

    @cached_property
    def packages(self) -> dict[str, Path]:
        paths = [self.root / path for path in self.settings.packages]
        return {path.name: path for path in paths if path.suffix != ".py"}

    @property
    def modules(self) -> list[Path]:
        """The Python files that are installed outside any package."""
        return [self.root / path for path in self.settings.packages if path.endswith(".py")]

    @property
    def import_roots(self) -> list[Path]:
        """The folders that the source tree is imported from."""
        folders = [path.parent for path in (*self.packages.values(), *self.modules)]
        return list(dict.fromkeys(folders)) or [self.root]

    @cached_property
    def package(self) -> str:
        """The package that receives the loader, the headers and the operator stubs.

        In a namespace package, those of one distribution would replace those of another.
        """
        inits = ((name, path / "__init__.py") for name, path in self.packages.items())
        own = (name for name, init in inits if init.exists() and not _declares_namespace(init))
        return next(own, f"_{self.file_name}_build")

    @property
    def min_torch(self) -> str | None:
        stable = self.settings.abi == "stable"
        return self.settings.min_torch or (FIRST_STABLE_TORCH if stable else None)

    @property
    def build_root(self) -> Path:
        return (self.stand_in or self.root) / BUILD_FOLDER

    @cached_property
    def real_build_root(self) -> Path:
        """The build folder with links followed, as CMake and ninja will spell it."""
        return self.build_root.resolve()

    @property
    def state_root(self) -> Path:
        """The folder of opforge's records, which must survive the deletion of the build folder."""
        return (self.stand_in or self.root) / STATE_FOLDER

    @property
    def compile_commands(self) -> Path:
        return (self.stand_in or self.root) / "build" / "compile_commands.json"

    @property
    def binaries(self) -> list[BinarySettings]:
        return [*self.settings.libraries.values(), *self.settings.tests.values()]

    @property
    def all_inputs(self) -> list[Inputs]:
        return [part for binary in self.binaries for part in binary.all_inputs]

    @property
    def include_dirs(self) -> list[str]:
        """The include folders of every library and test, under any flags, less `{NAME}` ones."""
        folders = (folder for part in self.all_inputs for folder in part.include_dirs)
        return [folder for folder in folders if not named_folders.split(self.root, folder)]

    @property
    def source_files(self) -> list[str]:
        """The sources of all libraries, tests and generators, less those in `{NAME}` folders."""
        paths = [path for paths in self.matches.values() for path in paths]
        paths += [command[0] for command in self.settings.generators.values()]
        return [path for path in paths if not named_folders.split(self.root, path)]

    def sources_of(self, part: Inputs) -> tuple[str, ...]:
        """The files that its `sources` and `isa-sources` match."""
        return self.matches[part.sources] + self.matches[part.isa_sources]

    def in_place(self, member: str) -> Path:
        """Where a file with this path in a wheel lies in the source tree."""
        folder = self.packages.get(member.partition("/")[0])
        return (folder.parent if folder else self.import_roots[0]) / member

    def proto_files(self) -> list[str]:
        """The .proto files, relative to the protos' root."""
        protos = self.settings.protos
        found = walk(self.root / protos.root) if protos else []
        return [name for name in found if name.endswith(".proto")]


def underscored(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _declares_namespace(init: Path) -> bool:
    """Whether this __init__.py makes a namespace package, as with pkgutil or pkg_resources."""
    code = init.read_bytes() if init.is_file() else b""
    may_be = b"extend_path" in code or b"declare_namespace" in code  # spares a no-op the search
    return may_be and bool(re.search(rb"(?m)^[^#\n]*\b(extend_path|declare_namespace)\s*\(", code))
