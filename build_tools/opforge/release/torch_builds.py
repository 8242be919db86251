"""Finds the build of torch that suits a job: a CPU one is a twentieth of the size of a GPU one."""

import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from opforge.base import toml
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.toolchain import uv
from opforge.toolchain.platforms.interface import Platform


class TorchBuild(NamedTuple):
    version: str
    """With its label, if it has one."""
    requirement: str
    companions: tuple[str, ...] = ()
    """Those of its requirements that only PyTorch's index has."""


def find(
    requirement: str, label: str | None, python: str, platform: Platform, environ: Environ
) -> TorchBuild:
    """The newest torch that meets the requirement, in its build with this label if there is one.

    The user's indexes come before PyTorch's own. PyPI's builds have no label.
    """

    def resolve(text: str, *options: str) -> TorchBuild | None:
        return _resolve(text, [f"--python-version={python}", *options], platform, environ)

    if named := re.search(r"== *([\d.]+)\+([a-z0-9.]+)", requirement):
        number, label, fallbacks = named[1], named[2], []
    elif usual := resolve(requirement, "--no-deps"):
        number = usual.version.partition("+")[0]
        fallbacks = [f"torch==={number}", usual.requirement]
    else:
        raise _not_found(requirement, python)
    labelled = f"torch=={number}+{label}"
    found = resolve(labelled, "--no-deps") if label else None
    if label and not found:
        found = resolve(labelled, _backend_option(label, environ))
    found = found or next(filter(None, (resolve(text, "--no-deps") for text in fallbacks)), None)
    if found is None:
        raise _not_found(requirement, python)
    return found


def _backend_option(label: str, environ: Environ) -> str:
    """uv knows a closed list of labels. Another would seem to have no build, and get PyPI's."""
    option = f"--torch-backend={label}"
    if uv.attempt("pip", "compile", option, "--help", environ=environ) is None:
        raise ConfigError(
            f"your indexes have no torch for {label}, and this uv does not know PyTorch's for it",
            fix="upgrade uv, or name that index in PIP_EXTRA_INDEX_URL",
        )
    return option


def _resolve(
    requirement: str, options: list[str], platform: Platform, environ: Environ
) -> TorchBuild | None:
    with tempfile.NamedTemporaryFile("w", suffix=".in") as wanted:
        Path(wanted.name).write_text(requirement)
        locked = uv.attempt(
            *("pip", "compile", "--format=pylock.toml", "--only-binary=torch"),
            *(f"--python-platform={platform.uv_name}", *options),
            f"--python={sys.executable}",  # spares uv a slow search, as nothing is built
            wanted.name,
            environ=environ,
        )
    if locked is None:
        return None
    packages = {package["name"]: package for package in toml.loads(locked)["packages"]}
    version = packages["torch"]["version"]
    if "--no-deps" in options:
        return TorchBuild(version, f"torch==={version}")
    # pip, which downloads them, does not know PyTorch's index.
    names = ["torch", *(name for name in packages if "triton" in name)]
    torch, *companions = (f"{name} @ {packages[name]['wheels'][0]['url']}" for name in names)
    return TorchBuild(version, torch, tuple(companions))


def _not_found(requirement: str, python: str) -> ConfigError:
    return ConfigError(
        f"cannot find {requirement} for Python {python}",
        fix="name other Pythons under `python` in [tool.opforge.release], check the network, "
        "or name a mirror in PIP_INDEX_URL",
    )
