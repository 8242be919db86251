"""Programs from conda-forge that no build image is sure to have: nvcc, ccache, a Python."""

import platform
import shutil
from collections.abc import Sequence
from pathlib import Path

from opforge.base import process
from opforge.base.errors import ConfigError
from opforge.release import cache

_CLIENTS = ("micromamba", "mamba", "conda")


def client() -> str | None:
    return next(filter(shutil.which, _CLIENTS), None)


def create(program: str, prefix: Path, packages: Sequence[str], *options: str) -> None:
    channel = ("--override-channels", "--channel", "conda-forge")
    process.capture(
        [program, "create", "--yes", "--quiet", "--prefix", prefix, *channel, *options, *packages],
        failure=f"{program} could not install {', '.join(packages)}",
        fix="check the network, and that conda-forge has these versions for this processor",
    )


def environment(name: str, *packages: str) -> Path:
    def make(prefix: Path) -> None:
        program = client()
        if program is None:
            raise ConfigError(
                f"{name} comes from conda-forge, but no client for it was found",
                f"looked on PATH for: {', '.join(_CLIENTS)}",
                fix="install micromamba",
            )
        create(program, prefix, packages)

    return cache.folder(name, (packages, platform.machine()), make)


def cuda_toolkit(version: str, extra_packages: Sequence[str]) -> Path:
    """nvcc and the CUDA runtime. nvcc finds its parts by relative paths, so it can be mounted."""
    packages = (f"cuda-version={version}", "cuda-nvcc-impl", "cuda-cuobjdump", *extra_packages)
    return environment(f"cuda-{version}", *packages)
