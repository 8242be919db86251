"""The rules of `[tool.opforge]` that go beyond the type of each key."""

import graphlib
import os
import re
from pathlib import Path
from typing import Any

from opforge.base import limits
from opforge.base.errors import ConfigError, located, near_match, suggest
from opforge.base.versions import release_of
from opforge.project import metadata, named_folders
from opforge.project.settings import FIRST_STABLE_TORCH, BinarySettings, Settings

_NAME = r"[A-Za-z_]\w*"
_DOTTED_NAME = rf"{_NAME}(\.{_NAME})*"


def check_quoting(file: Path, table: Any) -> None:
    """Refuses an unquoted [tool.opforge.libraries.demo._C], which TOML reads as two tables."""
    libraries = table.get("libraries") if isinstance(table, dict) else None
    for package, keys in libraries.items() if isinstance(libraries, dict) else ():
        for name, value in keys.items() if isinstance(keys, dict) else ():
            if isinstance(value, dict) and "sources" in value and name != "groups":
                raise ConfigError(
                    f"{file}: the library {package}.{name} reads as two tables",
                    fix=f'write "{package}.{name}" in quotes',
                )


def check(file: Path, settings: Settings) -> None:
    for key in ("build-torch", "test-requires", "release"):
        limits.check_versions(f"{file}: {key}", getattr(settings, key.replace("-", "_")))
    for pattern in (*settings.include, *settings.exclude):
        limits.check_pattern(file, pattern)
    if settings.protos:
        limits.check_name(f"{file}: protos.package", settings.protos.package)
    with located(file):
        _check_min_torch(settings)
        _check_build_torch(settings)
        _check_packages(settings)
        _check_names(settings)
        _check_generators(settings)
        for name, binary in (*settings.libraries.items(), *settings.tests.items()):
            _check_binary(name, binary, settings)
            _check_groups(name, binary)
        _check_links_form_no_circle(settings)


def check_files(file: Path, document: dict[str, Any], settings: Settings) -> None:
    named = metadata.named_files(file, document)
    with located(file):
        for path in named:
            _require(file.parent, "the metadata", path, is_folder=False)
        _check_paths(file.parent, settings)


def _check_min_torch(settings: Settings) -> None:
    version = settings.min_torch
    if version is None:
        return
    if not re.fullmatch(r"[0-9]{1,2}\.[0-9]{1,2}(\.0)?", version):
        raise ConfigError(f"min-torch cannot be '{version}'", fix='write it like "2.10"')
    if settings.abi == "stable" and release_of(version) < release_of(FIRST_STABLE_TORCH):
        raise ConfigError(
            f"min-torch is {version}, but the stable ABI starts at {FIRST_STABLE_TORCH}",
            fix='raise min-torch, or set abi = "aten"',
        )


def _check_build_torch(settings: Settings) -> None:
    if settings.build_torch and not re.match(r"torch(?![\w.-])", settings.build_torch):
        raise ConfigError(
            f"build-torch cannot be {settings.build_torch!r}", fix='write it like "torch==2.13.0"'
        )


def _check_paths(root: Path, settings: Settings) -> None:
    for folder in settings.packages:
        _require(root, "packages", folder, is_folder=not folder.endswith(".py"))
        if not (root / folder).resolve().parent.is_relative_to(root):
            raise ConfigError(
                f"packages names '{folder}', which is not inside the project",
                fix="move the package below the folder of pyproject.toml",
            )
    for folder in settings.headers:
        _require(root, "headers", folder, is_folder=True)
        if root.is_relative_to((root / folder).resolve()):
            raise ConfigError(
                f"headers names '{folder}', so the whole project would ship as headers",
                fix="move the public headers into a folder of their own",
            )
    for name, binary in (*settings.libraries.items(), *settings.tests.items()):
        # The others may lie in a submodule that only some builds need. A build checks its own.
        for folder in () if binary.when else binary.include_dirs:
            if not named_folders.split(root, folder):
                _require(root, f"include-dirs of '{name}'", folder, is_folder=True)
    for name, (script, *_) in settings.generators.items():
        if not named_folders.split(root, script):
            _require(root, f"the generator '{name}'", script, is_folder=False)
    if settings.protos:
        _require(root, "protos.root", settings.protos.root, is_folder=True)
    for key, path in (("ops", settings.ops), ("smoke", settings.smoke), ("cmake", settings.cmake)):
        if path is not None:
            _require(root, key, path, is_folder=False)
    if settings.cmake and Path(settings.cmake).name != "CMakeLists.txt":
        raise ConfigError("cmake must name a CMakeLists.txt", fix='write cmake = "CMakeLists.txt"')


def _require(root: Path, key: str, path: str, *, is_folder: bool) -> None:
    if not (os.path.isdir if is_folder else os.path.isfile)(root / path):
        fix = f"create it or correct the path, which is relative to {root}"
        if path.startswith("{"):
            fix = "between the braces, write the name by which Python imports the package"
        raise ConfigError(
            f"{key} names {path!r}, but there is no such {'folder' if is_folder else 'file'}",
            fix=fix,
        )


def _check_packages(settings: Settings) -> None:
    by_name: dict[str, Path] = {}
    previous = None
    for second in sorted(map(Path, settings.packages)):  # so that a subfolder follows its parent
        is_inside = previous is not None and second.is_relative_to(previous)
        if first := previous if is_inside else by_name.get(second.name):
            raise ConfigError(
                f"packages names both '{first}' and '{second}'",
                fix="name each top-level package once; its subpackages come with it",
            )
        by_name[second.name] = previous = second


def _check_names(settings: Settings) -> None:
    packages = [Path(path).name for path in settings.packages if not path.endswith(".py")]
    dotted = [*settings.libraries, *([settings.protos.package] if settings.protos else [])]
    if not settings.libraries:
        example = f"{packages[0]}._C" if packages else "_C"
        raise ConfigError(
            "there is no library to build", fix=f'add [tool.opforge.libraries."{example}"]'
        )
    for name in (*packages, *dotted):
        if not re.fullmatch(_DOTTED_NAME, name, re.ASCII):
            raise ConfigError(
                f"Python could not import {name!r}", fix="use letters, digits and underscores"
            )
    for name in dotted:
        package, _, inside = name.partition(".")
        if package not in packages and (inside or name not in settings.libraries):
            is_above = any(package in Path(path).parts for path in settings.packages)
            fix = f'name the top-level folder, as in packages = ["src/{package}"]'
            fix = suggest(package, packages) if packages and not is_above else fix
            raise ConfigError(f"'{name}' is in none of the packages", fix=fix)
    for name in settings.tests:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise ConfigError(
                f"a test cannot be named {name!r}", fix="use letters, digits, - and _"
            )


def _check_generators(settings: Settings) -> None:
    for name, command in settings.generators.items():
        if not re.fullmatch(_NAME, name, re.ASCII):
            raise ConfigError(
                f"a generator cannot be named {name!r}", fix="use letters, digits and underscores"
            )
        if not any(f"{{{name}}}" in word for word in command[1:]):
            raise ConfigError(
                f"the generator '{name}' does not tell its script where to write",
                fix=f'give it the folder, as in {name} = ["generate.py", "--out", "{{{name}}}"]',
            )


def _check_links_form_no_circle(settings: Settings) -> None:
    graph = {
        name: [linked for part in library.all_inputs for linked in part.libraries]
        for name, library in settings.libraries.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as problem:
        raise ConfigError(
            f"libraries link each other in a circle: {' -> '.join(reversed(problem.args[1]))}",
            fix="move what they share into one library that the others name under `libraries`",
        ) from None


def _check_groups(name: str, binary: BinarySettings) -> None:
    for group_name, group in binary.groups.items():
        if not re.fullmatch(r"[a-z0-9_]+", group_name):
            raise ConfigError(
                f"a group of '{name}' cannot be named {group_name!r}",
                fix="use lower-case letters, digits and underscores",
            )
        if not group.sources or group.isa_sources:
            raise ConfigError(
                f"the group '{group_name}' of '{name}' needs sources, and cannot have isa-sources",
                fix='give it sources = ["csrc/hopper/*.cu"], and the library the isa-sources',
            )


def _check_binary(name: str, binary: BinarySettings, settings: Settings) -> None:
    if not (binary.sources or binary.isa_sources or binary.groups or settings.cmake):
        raise ConfigError(f"'{name}' has no sources", fix='add sources = ["csrc/**/*.cpp"]')
    for library in (item for part in binary.all_inputs for item in part.libraries):
        if library not in settings.libraries:
            is_near = near_match(library, settings.libraries) or "." in library
            raise ConfigError(
                f"'{name}' needs the unknown library '{library}'",
                fix=suggest(library, settings.libraries)
                if is_near
                else f'for one that the project does not build, write link-flags = ["-l{library}"]',
            )
    for define in (item for part in binary.all_inputs for item in part.defines):
        if not re.match(r"[A-Za-z_]\w*($|=|\()", define):
            raise ConfigError(
                f"{define!r} in the defines of '{name}' is no macro",
                fix='write "NAME" or "NAME=value"',
            )
