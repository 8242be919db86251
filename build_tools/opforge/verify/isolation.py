"""Keeps from a smoke test what only this machine has: sources, build folders and variables."""

import os
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from opforge.base import process
from opforge.base.context import Environ
from opforge.base.errors import BuildError
from opforge.binary.dependencies import Need
from opforge.binary.model import from_origin
from opforge.project import prebuilt
from opforge.toolchain import provided_libraries
from opforge.toolchain.target import Target
from opforge.verify.loading import providers
from opforge.verify.loading.binaries import WheelBinaries
from opforge.verify.loading.faults import LoadSite


def variables(python: Path, environ: Environ) -> dict[str, str]:
    """Keeps only what leads to a driver, a sanitizer or the like in the loader's variables."""
    plain = process.for_other_python(environ)
    reduced = dict(plain)
    preloaded = environ.get("LD_PRELOAD", "").replace(" ", ":").split(":")
    folders = environ.get("LD_LIBRARY_PATH", "").split(":")
    for name, kept in (
        ("LD_PRELOAD", [file for file in preloaded if _is_provided(file)]),
        ("LD_LIBRARY_PATH", [folder for folder in folders if _holds_provided(folder)]),
    ):
        reduced.pop(name, None)
        reduced |= {name: ":".join(kept)} if kept else {}
    if reduced == plain:
        return plain
    # A torch that was built on this machine may need the rest.
    works = process.attempt([python, "-I", "-c", "import torch"], env=reduced).returncode == 0
    return reduced if works else plain


def load_site(target: Target, site_packages: Path) -> LoadSite:
    def supplies(need: Need) -> bool:
        folders = [*need.absolute_folders, *providers.environment_folders(target)]
        return any(os.path.isfile(f"{f}/{need.name}") and not _is_source(Path(f)) for f in folders)

    return LoadSite([str(site_packages), *target.python.search_path], _is_source, supplies)


def link_neighbours(wheel: WheelBinaries, target: Target, site_packages: Path) -> None:
    """Links the target's packages that a run path such as $ORIGIN/../other/lib leads to.

    pip does not install a requirement that the target has beside the wheel.
    """
    folders = (from_origin(entry, item.member) for item in wheel.all for entry in item.search_path)
    tops = {folder.partition("/")[0] for folder in folders if folder} - {".", "..", "torch"}
    installed = providers.installed_files(wheel.requirements, target.python.search_path)
    for top in tops & {file.partition("/")[0] for file in installed}:
        found = filter(Path.is_dir, (Path(folder, top) for folder in target.python.search_path))
        if not (site_packages / top).exists() and (folder := next(found, None)):
            (site_packages / top).symlink_to(folder)


def refuse_outside_files(loaded: Iterable[str], distribution: str, target: Target) -> None:
    """Raises if the import loaded a file from sources, a build folder or another copy."""
    copies = metadata.distributions(name=distribution, path=target.python.search_path)
    of_copy = {os.path.realpath(str(f.locate())) for copy in copies for f in copy.files or ()}
    for file in sorted(loaded):
        if os.path.realpath(file) in of_copy or _is_source(Path(file).parent):
            raise BuildError(
                f"the wheel loads only because this machine has {file}",
                fix="ship that file in the wheel, and load it from there",
            )


def _is_source(folder: Path) -> bool:
    """Whether it is in any project or build folder. A wheel does not say where it was built."""
    tops = (folder, *folder.parents) if folder.is_absolute() else ()
    return any(_is_project_or_build(top) and prebuilt.belongs_to(folder, top) for top in tops)


def _is_project_or_build(folder: Path) -> bool:
    if os.path.isfile(folder / "runtime/Opforge.cmake"):
        return True
    try:
        return b"tool.opforge" in (folder / "pyproject.toml").read_bytes()
    except OSError:
        return False


def _is_provided(file: str) -> bool:
    return provided_libraries.is_provided(os.path.basename(file))


def _holds_provided(folder: str) -> bool:
    try:
        return not _is_source(Path(folder)) and any(map(_is_provided, os.listdir(folder)))
    except OSError:
        return False
