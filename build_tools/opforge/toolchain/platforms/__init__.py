"""What differs between operating systems and processors: one module for each system.

The host is where opforge runs. The target's platform is where the built libraries will run.
"""

import os
import sys

from opforge.base.errors import ConfigError
from opforge.toolchain.platforms.interface import Platform
from opforge.toolchain.platforms.linux import Linux

_KINDS: tuple[type[Platform], ...] = (Linux,)

# A source tree may hold libraries of any platform that was built there.
LIBRARY_SUFFIXES = tuple(kind.library_suffix for kind in _KINDS)
LIBRARY_PATTERNS = tuple(pattern for kind in _KINDS for pattern in kind.library_patterns)

_SYSTEM_NAMES = {"darwin": "macOS", "win32": "Windows"}


def require_supported_host() -> None:
    """Entry points call this first, because the code below them imports what only Linux has."""
    if sys.platform != "linux":
        system = _SYSTEM_NAMES.get(sys.platform, sys.platform)
        raise ConfigError(
            f"opforge runs only on Linux, and this is {system}",
            fix="run it in a Linux container or virtual machine; on Windows, WSL is one",
        )


def host() -> Platform:
    machine = os.uname().machine
    return Linux(f"linux-{machine}", machine)


def of_python(name: str, machine: str) -> Platform:
    """From a Python's `sysconfig.get_platform()` and `platform.machine()`."""
    return Linux(name, machine)
