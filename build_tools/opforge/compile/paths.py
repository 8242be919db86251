"""Spells the paths that tools report, so that links in them are followed anew at each check."""

import os
import re

from opforge.plan.model import EXTERNAL_FOLDER

NOT_BUILT = ("torch/", f"{EXTERNAL_FOLDER}/")
"""What lies in these folders of a build folder counts as a source."""
GENERATOR_RECORDS = ".records"
"""In the external folder, with one folder for each generator."""
HEADER_NOTE = ".headers"
"""After an object's name: the file that says whether it had lean or precompiled headers."""

_LEADING_PARENTS = re.compile(r"(?:\.\./)*")


def as_spelled(build_dir: str, path: str) -> str:
    """The absolute form of a path that a tool in this folder opened.

    `link/../x` is not `x`, so a `..` goes only where it cancels a folder that is known to be no
    link: those of the build folder's own path, and those inside it.
    """
    is_inside = not path.startswith(("/", "../", *NOT_BUILT))
    if is_inside or "/../" not in path:
        return os.path.normpath(os.path.join(build_dir, path))
    leading = _LEADING_PARENTS.findall(path)[0]
    start = "/" if path.startswith("/") else os.path.normpath(os.path.join(build_dir, leading))
    names = [name for name in path.removeprefix(leading).split("/") if name not in ("", ".")]
    return os.path.join(start, *names)


def is_built(path: str, build_dir: object) -> bool:
    inside = path.removeprefix(f"{build_dir}/")
    return inside != path and not inside.startswith(NOT_BUILT)


def is_really_built(path: str, build_dir: object) -> bool:
    """Whether it lies in the build folder with links followed, so that it may be deleted."""
    return f"{os.path.realpath(os.path.dirname(path))}/".startswith(f"{build_dir}/")
