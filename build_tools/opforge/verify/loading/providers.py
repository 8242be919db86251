"""What may provide a library that a wheel lacks: the system, or one of the wheel's requirements."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from opforge.binary.dependencies import Need
from opforge.toolchain.target import Target
from opforge.verify.loading.binaries import SITE_PACKAGES, WheelBinaries

_SYSTEM_FOLDERS = ("/lib*", "/usr/lib*", "/usr/local/lib*", "/lib/*-linux-*", "/usr/lib/*-linux-*")
_LOADER_CACHE = Path("/etc/ld.so.cache")


def environment_folders(target: Target) -> list[str]:
    """The folders in which torch and the target's environment keep their libraries."""
    return [f"{target.torch.prefix}/lib", f"{Path(target.python.executable).parent.parent}/lib"]


def system_folders() -> list[str]:
    return [folder for pattern in _SYSTEM_FOLDERS for folder in glob.glob(pattern)]


def system_has(name: str) -> bool:
    """Whether this machine's loader finds it with no run path and no variable."""
    folders = system_folders()
    if os.path.isabs(name):
        return os.path.dirname(name) in folders and os.path.isfile(name)
    if "/" in name:
        return False
    with suppress(OSError):
        if os.fsencode(f"/{name}\0") in _LOADER_CACHE.read_bytes():
            return True
    return any(os.path.isfile(f"{folder}/{name}") for folder in folders)


def installed_files(requirements: Iterable[Requirement], search_path: Sequence[str]) -> set[str]:
    """What these requirements, and theirs, have installed, relative to site-packages."""
    names, seen, waiting = set[str](), set[str](), list(requirements)
    while waiting:
        requirement = waiting.pop()
        if requirement.name in seen:
            continue
        seen.add(requirement.name)
        for found in metadata.distributions(name=requirement.name, path=[*search_path]):
            rows = (found.read_text("RECORD") or "").splitlines()
            names |= {row.partition(",")[0] for row in rows}
            for text in found.requires or ():
                if requirement.extras or "extra ==" not in text:
                    with suppress(InvalidRequirement):
                        waiting.append(Requirement(text))
    return names


def points_to_requirement(wheel: WheelBinaries, need: Need) -> bool:
    """Whether a requirement seems to provide the library, judged without installing it.

    The library or a folder on its run path is named like a requirement, or the wheel's Python
    code loads it.
    """
    required = {word for item in wheel.requirements for word in _words(item.name)} - {"torch"}
    own = {item.member.partition("/")[0] for item in wheel.all}
    below = (f.removeprefix(f"{SITE_PACKAGES}/") for f in need.origin_folders)
    tops = {folder.partition("/")[0] for folder in below} - own
    own_words = {word for top in own for word in _words(top)}
    hints = {word for name in (need.name.partition(".")[0], *tops) for word in _words(name)}
    is_alike = bool((hints & required) - own_words)
    return is_alike or (bool(required) and wheel.python_may_load(need.name))


def _words(name: str) -> set[str]:
    """Splits a name, so that libarrow meets pyarrow, and libtvm_ffi meets apache-tvm-ffi."""
    words = (re.sub(r"^(lib|py)|\d+$", "", word) for word in re.split(r"[-_.]", name.lower()))
    return {word for word in words if len(word) > 2}
