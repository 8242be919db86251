"""Chooses the target, and makes the virtual environments that the tool owns."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from opforge.base import files, log, process
from opforge.base.probe_cache import ProbeCache
from opforge.project import Project, metadata
from opforge.project.validation import release_of
from opforge.toolchain import target as targets
from opforge.toolchain.target import Target

_DEFAULT_TORCH = "2.13.0"
_LAST_PYTHON_OF_DEFAULT_TORCH = (3, 14)
_OWN = "made by opforge"


def build_requirements(project: Project) -> list[str]:
    """What an isolated build of a wheel needs, apart from opforge and torch."""
    protoc = ["grpcio-tools>=1.62"] if project.settings.protos else []
    return ["cmake>=3.28", "ninja>=1.11", *protoc]


def torch_requirement(project: Project) -> str:
    """What to install when there is no torch to build against."""
    if project.settings.build_torch:
        return project.settings.build_torch
    floor = project.min_torch or "2"
    fits = release_of(floor) <= release_of(_DEFAULT_TORCH)
    has_wheel = sys.version_info[:2] <= _LAST_PYTHON_OF_DEFAULT_TORCH
    return f"torch=={_DEFAULT_TORCH}" if fits and has_wheel else f"torch>={floor}"


def own_environment(project: Project) -> Path:
    return project.build_root / "venv"


def find_target(project: Project | None, python: str | None, cache: ProbeCache) -> Target | None:
    """`--python`, else an active environment with torch, else the tool's own if it is complete."""
    if python:
        return targets.require(python, "--python", cache)
    candidates = [
        (os.environ.get("VIRTUAL_ENV"), "the active environment"),
        (os.environ.get("CONDA_PREFIX"), "the active conda environment"),
        (sys.prefix if sys.prefix != sys.base_prefix else None, "the environment of opforge"),
    ]
    if project and _is_stocked(own_environment(project), _own_requirements(project)):
        candidates.append((str(own_environment(project)), _OWN))
    for prefix, origin in candidates:
        exists = prefix and os.path.exists(f"{prefix}/bin/python")
        if exists and (target := targets.find(f"{prefix}/bin/python", origin, cache)):
            return target
    return None


def ensure_target(project: Project, python: str | None, cache: ProbeCache) -> Target:
    if target := find_target(project, python, cache):
        return target
    folder = own_environment(project)
    with log.step(f"No active environment has torch: installing one in {folder}"):
        _create(folder, sys.executable)
        install(folder, _own_requirements(project))
    return targets.require(folder, _OWN, cache)


def foresee_target(project: Project, python: str | None, cache: ProbeCache) -> Target:
    """Like `ensure_target`, but an environment that is yet to be made is only described."""
    if target := find_target(project, python, cache):
        return target
    executable = own_environment(project) / "bin" / "python"
    return targets.foresee(executable, f"a build will install {torch_requirement(project)} there")


def overlay(folder: Path, target: Target, first: Iterable[str] = ()) -> Path:
    """An environment that sees the target's packages and takes installs without changing it.

    The target's editable installs do not show through, and the folders in `first` come before its
    packages. Returns the new interpreter.
    """
    python = target.python
    shared = [*first, *(path for path in python.search_path if path.endswith("-packages"))]
    shared.append(os.path.dirname(target.torch.folder))
    _create(folder, python.executable)
    site_packages = next(folder.glob("lib/python*/site-packages"))
    files.write_if_changed(site_packages / "opforge-target.pth", path_file(shared))
    return folder / "bin" / "python"


def path_file(folders: Iterable[str]) -> str:
    """A .pth file. Python reads those in the locale's encoding, so only ASCII is safe."""
    return "".join(
        f"{folder}\n" if folder.isascii() else f"import sys; sys.path.append({folder!a})\n"
        for folder in dict.fromkeys(folders)
    )


def install(folder: Path, requirements: list[str]) -> None:
    """Install into an environment of the tool's, unless the same request succeeded before."""
    if requirements and not _is_stocked(folder, requirements):
        pip(
            folder / "bin" / "python",
            ["install", "--no-compile", *requirements],
            failure=f"pip could not install {' '.join(requirements)}",
            fix="check the network and pip's settings, or name a ready environment with --python",
        )
        files.write_if_changed(folder / "opforge-requirements.txt", "\n".join(requirements))


def pip(python: str | Path, arguments: list[str], *, failure: str, fix: str | None = None) -> None:
    """Run the tool's own pip for another interpreter, which may have none."""
    command = [sys.executable, "-m", "pip", "--python", str(python), *arguments]
    output: list[str] = []

    def on_line(line: str) -> None:
        output.append(line)
        if line.startswith("Downloading ") or (line.startswith("Installing c") and "," in line):
            log.progress(line[:100])

    env = process.foreign_environment(PIP_DISABLE_PIP_VERSION_CHECK="1")
    if process.stream(command, on_line, env=env, cwd=Path("/")) != 0:
        raise process.failed(command, output, failure, fix)


def _own_requirements(project: Project) -> list[str]:
    dependencies = metadata.requirements(project.file, project.document)[None]
    return [torch_requirement(project), "numpy", *dependencies]  # torch warns without numpy


def _is_stocked(folder: Path, requirements: list[str]) -> bool:
    receipt = folder / "opforge-requirements.txt"
    return receipt.is_file() and receipt.read_text() == "\n".join(requirements)


def _create(folder: Path, python: str) -> None:
    if not (folder / "bin" / "python").exists():
        command = [python, "-m", "venv", "--clear", "--without-pip", str(folder)]
        process.capture(command, failure=f"cannot create a virtual environment in {folder}")
