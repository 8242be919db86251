"""The part of a compiler cache's key that stands for what the cache would overlook.

A cache checks the files that an earlier compile read. It cannot tell that a new file would now be
found before one of them, and it knows nothing of the `inputs` key.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from opforge.base import files
from opforge.base.context import Environ
from opforge.compile.staleness.folders import HEADER_SUFFIXES
from opforge.compile.staleness.ledger import clues_in
from opforge.compile.staleness.unreported import EPOCH, ONLY_LINKED, UnreportedInputs
from opforge.plan.model import BuildPlan
from opforge.project.globs import walk


def surroundings(
    plan: BuildPlan, unreported: UnreportedInputs, generated: set[str], environ: Environ
) -> str:
    """It is the same in every checkout. `generated` are files in the build folder."""
    own, root, build = unreported.project_files, f"{plan.project.root}/", f"{plan.build_dir}/"
    folders = [f"{folder}/" for folder in unreported.facts.include_folders]
    searched = tuple(folders)

    def portable(path: str) -> str:
        return path.removeprefix(build).removeprefix(root)

    def is_named(path: str) -> bool:
        return own.may_name(path) and not path.endswith(ONLY_LINKED)

    def may_be_included(path: str) -> bool:
        like_a_standard_header = "." not in os.path.basename(path) and path.startswith(searched)
        is_header = path.lower().endswith(HEADER_SUFFIXES) or like_a_standard_header
        return is_header or is_named(path)

    inside = sorted(portable(path) for path in {*own.paths, *generated} if may_be_included(path))
    # A custom target stands for the headers that it may write without declaring them.
    inside += sorted(portable(path) for path in generated if "/CMakeFiles/" in path)
    links = [
        (portable(path), os.readlink(path))
        for path in sorted(unreported.possible_links)
        if path.startswith(own.folders) and os.path.islink(path)
    ]
    packages = [f"{folder}/" for folder in plan.project.packages.values()]

    def is_code(folder: str) -> bool:
        return os.path.isdir(folder) and folder not in (*packages, f"{root}build/")

    def names_in(candidates: Iterable[str], counts: Callable[[str], bool]) -> list[list[str]]:
        return [
            list(filter(counts, _files_below(folder, plan)))
            for folder in candidates
            if not folder.startswith((*own.folders, build))
        ]

    # Such as third_party, which an include of "../third_party/x.h" names.
    named = [f"{root}{name}/" for name in sorted(own.words.intersection(os.listdir(root)))]
    outside = names_in(folders, is_named)
    outside += names_in(filter(is_code, named), may_be_included)
    others = [
        (portable(path), os.path.exists(path))
        for path in sorted(unreported.mattered)
        if not path.endswith(ONLY_LINKED)
        and not (path.startswith(own.folders) and may_be_included(path))
    ]
    declared = [
        (portable(path), files.sha256(path))
        for path in unreported.declared
        if not path.endswith(ONLY_LINKED) and os.path.isfile(path)
    ]
    epoch = environ.get(EPOCH)
    is_dated = epoch and any("uses the date" in clues_in(text) for text in own.texts)
    return files.fingerprint(inside, links, outside, others, declared, epoch if is_dated else None)


def _files_below(folder: str, plan: BuildPlan) -> list[str]:
    names = (
        walk(Path(folder), [plan.project.build_root, *plan.project.packages.values()])
        if os.path.isdir(folder)
        else []
    )
    return [name for name in names if os.path.exists(folder + name)]
