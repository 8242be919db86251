"""Gives a project a place in the user's cache for its build folders and records, if it needs one.

A setup.py must find nothing of opforge's in its tree, and a read-only tree can hold nothing.
"""

import atexit
import os
from dataclasses import replace
from pathlib import Path

from opforge.base import files
from opforge.base.context import Environ
from opforge.project.model import Project

_OWNER = "project"  # in each such folder, a file with the project's path


def outside(project: Project, environ: Environ) -> Project:
    name = f"{project.root.name[:40]}-{files.fingerprint(project.root)}"
    return replace(project, stand_in=files.user_cache(environ).resolve() / "projects" / name)


def with_writable_folders(project: Project, environ: Environ) -> Project:
    is_writable = files.is_writable(project.build_root) and files.is_writable(project.state_root)
    if is_writable and not project.has_own_build:
        return project
    moved = outside(project, environ)
    folder = moved.stand_in or project.root
    if not files.is_writable(folder):  # nothing can be kept, so every build is a first one
        import tempfile

        atexit.register(files.remove, folder := Path(tempfile.mkdtemp(prefix="opforge-")).resolve())
        return replace(project, stand_in=folder)
    if not (folder / _OWNER).exists():
        _remove_orphans(folder.parent)
        files.write_if_changed(folder / _OWNER, bytes(project.root))
    return moved


def _remove_orphans(parent: Path) -> None:
    """Those of projects that are gone, such as the sdists that pip has unpacked and built."""
    import shutil

    for owner in parent.glob(f"*/{_OWNER}"):
        if not os.path.exists(owner.read_bytes()):
            shutil.rmtree(owner.parent, ignore_errors=True)
