"""What differs between operating systems and processors: one module for each system.

The host is where opforge runs. The target's platform is where the built libraries will run.
"""

import os
import sys
from collections.abc import Iterable

from opforge.base.errors import ConfigError, suggest
from opforge.toolchain.platforms.interface import Platform
from opforge.toolchain.platforms.linux import Linux
from opforge.toolchain.platforms.windows import Windows

ALL: tuple[Platform, ...] = (
    Linux("linux-x86_64", "x86_64"),
    Linux("linux-aarch64", "aarch64"),
    Windows("windows-x86_64", "x86_64"),
)
"""Those that can be built for and emulated on any host."""
ANY = "any"
"""Stands in for a platform's name where a wheel has no compiled code."""

# Only a build for the host puts libraries into a source tree.
LIBRARY_SUFFIXES = (Linux.library_suffix,)
LIBRARY_PATTERNS = ("*.so", "*.so.*")

_SYSTEM_NAMES = {"darwin": "macOS", "win32": "Windows"}


def require_supported_host() -> None:
    """Refuses any system but Linux. Entry points call this before they import the rest."""
    if sys.platform != "linux":
        system = _SYSTEM_NAMES.get(sys.platform, sys.platform)
        raise ConfigError(
            f"opforge runs only on Linux, and this is {system}",
            fix="run it in a Linux container or virtual machine; on Windows, WSL is one",
        )


def host() -> Linux:
    machine = os.uname().machine
    return Linux(f"linux-{machine}", machine)


def named(name: str) -> Platform | None:
    """Looks up a platform. None for `ANY`."""
    known = {platform.name: platform for platform in (*ALL, host())} | {ANY: None}
    if name not in known:
        raise ConfigError(f"there is no platform '{name}'", fix=suggest(name, known))
    return known[name]


def to_emulate(tags: Iterable[str]) -> Platform | None:
    """The platform of a wheel with these platform tags, unless it is the host or unknown."""
    claiming = [platform for tag in tags for platform in ALL if platform.claims(tag)]
    return claiming[0] if claiming and all(p.name != host().name for p in claiming) else None
