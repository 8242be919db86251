"""Copies a wheel under a version without its label, and changes nothing else."""

from pathlib import Path

from opforge.base import files
from opforge.base.context import Environ
from opforge.package import dist_info, wheel_reader, wheel_writer
from opforge.package.contents import Contents
from opforge.package.dist_info import Identity


def with_version(wheel: Path, version: str, out: Path, environ: Environ) -> Path:
    with wheel_reader.opened(wheel) as source, files.scratch_folder() as scratch:
        members = dist_info.rewritten(source.unpack(scratch), Identity(version=version))
        return wheel_writer.write(members, wheel_writer.tags_of(wheel.name), out, environ)


def dist_info_with_version(wheel: Path, version: str, out: Path) -> Path:
    """Writes only the .dist-info folder of that copy."""
    with wheel_reader.opened(wheel) as source:
        names = (name for name in source.members if name.startswith(f"{source.dist_info}/"))
        members: Contents = {name: source.read(name) for name in names}
    return dist_info.write(dist_info.rewritten(members, Identity(version=version)), out)
