"""Reads a wheel, which may be damaged or anybody's. `smoke`, `audit` and releases all use this."""

import csv
import email.parser
import io
import json
import lzma
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from opforge.base.errors import BuildError, ConfigError
from opforge.package import record
from opforge.package.contents import Contents
from opforge.package.record import BuildRecord

MAX_UNPACKED_BYTES = 8 << 30
MAX_MEMBERS = 100_000
MAX_METADATA_BYTES = 32 << 20

# What zipfile raises on damaged, encrypted or exotic members.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


@dataclass(frozen=True)
class WheelFile:
    path: Path
    name: str
    version: Version
    tags: frozenset[Tag]
    dist_info: str
    zip: zipfile.ZipFile

    @property
    def members(self) -> list[str]:
        return [member.filename for member in self.zip.infolist() if not member.is_dir()]

    @property
    def is_for_windows(self) -> bool:
        return any(tag.platform.startswith("win") for tag in self.tags)

    @property
    def package(self) -> str | None:
        """The package that holds the build record; None if opforge did not build the wheel."""
        member = self._record_member
        return member.partition("/")[0] if member else None

    @property
    def _record_member(self) -> str | None:
        return next((name for name in self.members if name.endswith(f"/{record.FILE_NAME}")), None)

    def build_record(self) -> BuildRecord | None:
        member = self._record_member
        if member is None:
            return None
        try:
            stored = json.loads(self.read(member))
            if stored.get("format", record.FORMAT) != record.FORMAT:
                raise ConfigError(
                    f"this opforge cannot read {member} of {self.path.name}",
                    fix="use the version of opforge that built the wheel",
                )
            found = BuildRecord.from_json(stored)
            Version(found.min_torch or "0")
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as problem:
            raise malformed(self.path, f"{member} cannot be read: {problem!r}") from None
        return found

    def requirements(self) -> list[Requirement]:
        try:
            return [*map(Requirement, self.headers("METADATA").get_all("Requires-Dist", []))]
        except (InvalidRequirement, RecursionError) as problem:
            raise malformed(self.path, f"its METADATA has a bad requirement: {problem}") from None

    def listed_files(self) -> dict[str, tuple[str, str]]:
        """The hash and the size that RECORD gives for each."""
        text = self.read(f"{self.dist_info}/RECORD").decode(errors="replace")
        try:
            rows = [row for row in csv.reader(io.StringIO(text, newline="")) if row]
            return {name: (digest, size) for name, digest, size in rows if not name.endswith("/")}
        except (csv.Error, ValueError):
            raise malformed(self.path, "a line of RECORD is not path,hash,size") from None

    def read(self, member: str) -> bytes:
        """A metadata file, which must be there and be small."""
        if member not in self.members:
            raise malformed(self.path, f"it has no {member}")
        if self.zip.getinfo(member).file_size > MAX_METADATA_BYTES:
            raise malformed(self.path, f"{member} is over {MAX_METADATA_BYTES >> 20} MiB")
        with _reading(self.path), self.zip.open(member) as file:
            return file.read(MAX_METADATA_BYTES)

    def headers(self, file: str) -> Message:
        text = self.read(f"{self.dist_info}/{file}").decode(errors="replace")
        return email.parser.HeaderParser().parsestr(text)

    def unpack(self, folder: Path) -> Contents:
        """Extracts every member into `folder`. Those that were executable stay so."""
        # zipfile writes no more of a member than its stated size, and those sizes were summed.
        with _reading(self.path):
            self.zip.extractall(folder)
        for member in self.members:
            if self.zip.getinfo(member).external_attr >> 16 & stat.S_IXUSR:
                (folder / member).chmod(0o755)
        return {member: folder / member for member in self.members}


def malformed(path: Path, reason: str) -> BuildError:
    return BuildError(f"{path} is not a sound wheel", reason, fix="download or build it again")


@contextmanager
def opened(path: Path) -> Iterator[WheelFile]:
    if not path.is_file():
        raise ConfigError(f"there is no wheel at {path}", fix="name a .whl file")
    with _reading(path):
        name, version, _, tags = parse_wheel_filename(path.name)
        file = zipfile.ZipFile(path)
    with file:
        _check_members(path, file.infolist())
        tops = {member.partition("/")[0] for member in file.namelist()}
        dist_infos = [top for top in tops if top.endswith(".dist-info")]
        if len(dist_infos) != 1:
            raise malformed(path, f"it has {len(dist_infos)} .dist-info folders instead of one")
        yield WheelFile(path, name, version, tags, dist_infos[0], file)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as problem:
        raise malformed(path, f"it is truncated or damaged: {problem}") from None
    except OSError as problem:
        raise BuildError(f"cannot unpack {path}: {problem}") from None


def _check_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MAX_MEMBERS:
        raise malformed(path, f"it has more members than the limit of {MAX_MEMBERS}")
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise malformed(path, f"it unpacks to over the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
    seen = set()
    for member in members:
        name = member.filename.removesuffix("/")
        if "\\" in name or {"", ".", ".."} & set(name.split("/")):
            raise malformed(path, f"the member {name!r} is not a plain path inside the wheel")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise malformed(path, f"the member {name!r} is a symbolic link")
        if name in seen:
            raise malformed(path, f"the member {name!r} is there twice")
        seen.add(name)
