"""Widens a wheel to every Python, if the stable ABI's headers have left it no tie to one."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from opforge import binary
from opforge.base import files
from opforge.base.versions import python_tag
from opforge.package import dist_info
from opforge.package.contents import Contents
from opforge.plan.model import BuildPlan, Library
from opforge.project.prebuilt import is_library

_Source = TypeVar("_Source", bound=Path | bytes)

_OF_PYTHON = re.compile(r"_?Py[A-Z_]")
# Code that spells out a module's file name would not find it under another.
_NAMES_A_SUFFIX = re.compile(rb"EXT_SUFFIX|SOABI|\.cpython-")


def widened(
    plan: BuildPlan, members: Mapping[str, _Source], others: Callable[[], Contents] = dict
) -> tuple[BuildPlan, dict[str, _Source]]:
    """With its modules renamed, and the new tag in the plan. `others` is the rest of the wheel."""
    python, platform = plan.target.python, plan.target.platform
    may_be = plan.project.replaces_aten and any(item.python_module for item in plan.libraries)
    if not may_be or any(_is_tied(*item) for item in {**others(), **members}.items()):
        return plan, dict(members)

    def renamed(name: str) -> str:
        stem = name.removesuffix(python.module_suffix)
        return name if stem == name else stem + platform.abi3_module_suffix

    def as_abi3(library: Library) -> Library:
        file = renamed(library.file)
        return library._replace(file=file, python_module=library.python_module and "abi3")

    tag = plan.wheel_tag._replace(python=python_tag(python.oldest_abi3), abi="abi3")
    plan = plan._replace(libraries=tuple(map(as_abi3, plan.libraries)), wheel_tag=tag)
    return plan, {renamed(name): source for name, source in members.items()}


def retagged(plan: BuildPlan, members: Contents, tags: str) -> tuple[Contents, str]:
    """For members and tags that were made before `widened`."""
    if plan.wheel_tag.abi != "abi3" or "-abi3-" in tags:
        return members, tags
    old = "{}-{}-".format(*tags.split("-")[-3:])
    new, file = f"{plan.wheel_tag.python}-abi3-", f"{dist_info.folder_of(members)}/WHEEL"
    text = files.content(members[file]).replace(old.encode(), new.encode())
    return members | {file: text}, tags.replace(old, new)


def _is_tied(name: str, source: Path | bytes) -> bool:
    if name.endswith(".py") and "/_opforge" not in name:
        return bool(_NAMES_A_SUFFIX.search(files.content(source)))
    if not (isinstance(source, Path) and is_library(name)) or ".abi3." in name:
        return name.endswith(".pyc")
    found = binary.read_if_sound(source, with_windows=True)
    return found is None or any(map(_OF_PYTHON.match, binary.read_symbols(found).imports))
