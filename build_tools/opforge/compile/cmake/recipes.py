"""The CMake commands that give a target its sources and options."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from opforge.base.errors import ConfigError
from opforge.codegen import edges, translation
from opforge.compile.cmake.syntax import Raw, check_path, command, link_item, options_for
from opforge.cxx import flag_paths
from opforge.plan.model import EXTERNAL_FOLDER, BuildPlan, FileGroup, Recipe
from opforge.project import prebuilt

_PRIVATE = Raw("PRIVATE")


def commands(plan: BuildPlan, target: str, recipe: Recipe, generated: list[str]) -> Iterator[str]:
    yield command(
        "opforge_target_sources",
        target,
        *(Raw("SOURCES"), *_absolute(plan, recipe.sources), *generated),
        *(Raw("ISA_SOURCES"), *_absolute(plan, recipe.isa_sources)),
    )
    for folder in (
        *recipe.include_dirs,
        *(f for group in recipe.groups for f in group.include_dirs),
    ):
        is_made_later = folder.startswith(f"{plan.build_dir}/{translation.FOLDER}/")
        if not (is_made_later or os.path.isdir(whole := plan.project.root / folder)):
            raise ConfigError(
                f"include-dirs of '{target}' has {os.path.realpath(whole)}, which is no folder",
                fix="create it or correct the path",
            )
    includes = [*_absolute(plan, recipe.include_dirs), "runtime"]
    includes += edges.OPS_INCLUDE_DIRS if plan.project.settings.ops else []
    yield command("target_include_directories", target, _PRIVATE, *includes)
    yield command("_opforge_compile_options", target, *_compile_options(plan, recipe))
    if recipe.accelerator:
        yield command(f"_opforge_use_{recipe.accelerator.name}", target)
    if folders := recipe.system_include_dirs:
        yield command("_opforge_system_includes", target, *folders)
    for group in recipe.groups:
        yield command(
            "_opforge_add_group",
            target,
            f"{target}.group-{group.name}",
            *(Raw("SOURCES"), *_absolute(plan, group.sources)),
            *(Raw("INCLUDE_DIRS"), *_absolute(plan, group.include_dirs)),
            *(Raw("OPTIONS"), *_compile_options(plan, group)),
        )
    yield from _linking(plan, target, recipe)


def _linking(plan: BuildPlan, target: str, recipe: Recipe) -> Iterator[str]:
    linking = recipe.linking
    options = options_for("HOST_LINK", _with_paths_from_build(plan, linking.options))
    yield command("target_link_options", target, _PRIVATE, options)
    words = _with_paths_from_build(plan, _linker_words(plan, linking.libraries))
    if recipe.accelerator:
        name = recipe.accelerator.name
        device = options_for("DEVICE_LINK", [*linking.device_options, *_archives(words)])
        yield command("target_link_options", target, _PRIVATE, device)
        if linking.has_relocatable_code:
            yield command(f"_opforge_link_{name}_device_code", target)
        if linking.needs_driver:
            yield command(f"_opforge_link_{name}_driver_stub", target)
    if words:
        yield command("target_link_libraries", target, _PRIVATE, link_item(words))


def _archives(words: Sequence[str]) -> Iterator[str]:
    """The words that may lead to a static library, whose device code a device link needs too."""
    for before, word in pairwise(["", *words]):
        if before == "-L" or word.startswith(("-L", "-l")):
            yield from () if word.startswith("-l:") else [word]
        elif word.endswith((".a", ".o")) and not word.startswith("-"):
            yield word


def _absolute(plan: BuildPlan, paths: Iterable[str]) -> list[str]:
    for path in paths:
        check_path(path)
    return [os.path.join(plan.project.root, path).removesuffix("/.") for path in paths]


def _compile_options(plan: BuildPlan, part: Recipe | FileGroup) -> Iterator[Raw]:
    for language, options in part.compile_options.items():
        yield options_for(f"$<COMPILE_LANGUAGE:{language}>", _with_paths_from_build(plan, options))


def _with_paths_from_build(plan: BuildPlan, words: Iterable[str]) -> list[str]:
    """The tools run in the build folder, but people write paths relative to the project.

    A path that leads nowhere from there stays, since `-include` also searches the include path.
    """
    root, build = plan.project.root, plan.build_dir

    def from_build(path: str) -> str:
        if os.path.isabs(path) or not os.path.exists(os.path.join(root, path)):
            return path.removeprefix(f"{build}/")
        return os.path.join(os.path.relpath(root, build), path)

    return flag_paths.rewrite(words, from_build)


def _linker_words(plan: BuildPlan, words: Sequence[str]) -> Iterator[str]:
    """A prebuilt library goes by name: without a soname, it would be needed by its path."""
    root, external = plan.project.root, plan.build_dir / EXTERNAL_FOLDER
    folders: list[Path] = []
    for before, word in pairwise(["", *words]):
        file = root / word
        if word.startswith("-L") or before == "-L":
            folders.append(root / word.removeprefix("-L"))
        elif prebuilt.is_library_file(root, word) and before != "-Xlinker":
            namesakes = (folder / file.name for folder in folders)
            is_hidden = any(os.path.exists(n) and not n.samefile(file) for n in namesakes)
            ships = file.is_relative_to(external) or prebuilt.library_folders(root, [word])
            if ships and not is_hidden:
                folders.append(file.parent)
                yield from (f"-L{file.parent}", f"-l:{file.name}")
                continue
        yield str(file) if before == "-L" else _from_project(root, word)


def _from_project(root: Path, word: str) -> str:
    prefix = "-L" if word.startswith("-L") else ""
    path = word.removeprefix(prefix)
    is_path = path and not path.startswith("-") and (prefix or (root / path).is_file())
    return f"{prefix}{root / path}" if is_path else word
