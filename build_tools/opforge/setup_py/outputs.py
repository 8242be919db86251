"""What a run has left in its output folder."""

import os
import zipfile
from pathlib import Path

from opforge.base.errors import BuildError
from opforge.package.contents import Contents


def only_file(out: Path, what: str) -> Path:
    """`out` is where setup.py was told to put it."""
    if made := sorted(path for path in out.iterdir() if path.is_file()):
        return made[-1]
    raise BuildError(f"setup.py ended without making {what}", fix="have it call setup()")


def unpacked(out: Path) -> Path:
    """The folder into which it unpacks the wheel in `out`."""
    with zipfile.ZipFile(only_file(out, "a wheel")) as archive:
        for member in (member for member in archive.infolist() if not member.is_dir()):
            is_program = member.external_attr >> 16 & 0o100
            os.chmod(archive.extract(member, out / "unpacked"), 0o755 if is_program else 0o644)
    return out / "unpacked"


def members_in(top: Path) -> Contents:
    return {str(path.relative_to(top)): path for path in top.rglob("*") if path.is_file()}
