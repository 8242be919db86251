"""Writes a wheel. The same members always give the same bytes."""

import base64
import csv
import hashlib
import io
import stat
import time
import zipfile
from pathlib import Path

from opforge.base import files
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.package import dist_info
from opforge.package.contents import Contents

_ZIP_EPOCH, _ZIP_END = 315532800, 4354819198  # a zip file holds times from 1980 to 2107
_CHUNK_BYTES = 1 << 20


def write(members: Contents, tags: str, out: Path, environ: Environ) -> Path:
    """Writes the members and their RECORD to a wheel in `out`, named after their .dist-info folder.

    `tags` is what follows the version in its name, such as "py3-none-any".
    """
    folder = dist_info.folder_of(members)
    wheel, record = out / name_of(members, tags), f"{folder}/RECORD"
    # The format asks for the metadata to come last.
    names = sorted(members.keys() - {record}, key=lambda n: (n.startswith(f"{folder}/"), n))
    seconds, listing = min(timestamp(environ), _ZIP_END), io.StringIO()
    with files.replacing(wheel) as partial, zipfile.ZipFile(partial, "w") as archive:
        rows = [_add(archive, name, members[name], seconds) for name in names]
        csv.writer(listing, lineterminator="\n").writerows([*rows, (record, "", "")])
        _add(archive, record, listing.getvalue().encode(), seconds)
    return wheel


def name_of(members: Contents, tags: str) -> str:
    return f"{dist_info.folder_of(members).removesuffix('.dist-info')}-{tags}.whl"


def tags_of(file_name: str) -> str:
    """What follows the version in a wheel's name, with the build number if it has one."""
    return file_name.removesuffix(".whl").split("-", 2)[2]


def timestamp(environ: Environ) -> int:
    """The time of every member of a wheel or an sdist."""
    text = environ.get("SOURCE_DATE_EPOCH", "").strip() or "0"
    if not text.isdecimal():
        raise ConfigError(f"SOURCE_DATE_EPOCH cannot be {text!r}", fix="give seconds since 1970")
    return max(int(text), _ZIP_EPOCH)


def reproducible_time(environ: Environ) -> dict[str, str]:
    """The variable that makes other tools date their archives as opforge does."""
    return {"SOURCE_DATE_EPOCH": str(timestamp(environ))}


def archive_mode(source: Path | bytes) -> int:
    """A member's permissions. Only the executable bit carries over, so that no umask shows."""
    return 0o755 if isinstance(source, Path) and source.stat().st_mode & 0o100 else 0o644


def _add(
    archive: zipfile.ZipFile, name: str, source: Path | bytes, seconds: int
) -> tuple[str, str, int]:
    """Streams one member into the archive, and returns its row of RECORD."""
    if name.encode(errors="replace").decode() != name:
        raise ConfigError(f"a wheel cannot hold {name!a}, which is not UTF-8", fix="rename it")
    entry, digest = zipfile.ZipInfo(name, time.gmtime(seconds)[:6]), hashlib.sha256()
    entry.external_attr = (stat.S_IFREG | archive_mode(source)) << 16
    entry.compress_type = zipfile.ZIP_DEFLATED
    # From the size, zipfile knows whether the member needs ZIP64.
    entry.file_size = len(source) if isinstance(source, bytes) else source.stat().st_size
    with (
        io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as original,
        archive.open(entry, "w") as copy,
    ):
        while chunk := original.read(_CHUNK_BYTES):
            digest.update(chunk)
            copy.write(chunk)
    encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return name, f"sha256={encoded}", entry.file_size
