"""Checks of what a wheel holds. Each yields one sentence for each fault."""

import base64
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from opforge.base import files
from opforge.binary.model import from_origin
from opforge.toolchain import provided_libraries
from opforge.toolchain.accelerators.interface import ANY_CODE
from opforge.toolchain.platforms import windows
from opforge.verify import sizes
from opforge.verify.wheel import UnpackedWheel

_STRONG_HASHES = ("sha256", "sha384", "sha512")


def bundled(wheel: UnpackedWheel) -> Iterator[str]:
    for binary in wheel.binaries.all:
        # auditwheel renames what it bundles: libgomp.so.1 becomes libgomp-a34b3233.so.1.
        names = {re.sub(r"-[0-9a-f]{8}\b", "", n) for n in binary.names}
        owners = (*provided_libraries.never_bundled().items(), *windows.NEVER_BUNDLED.items())
        for owner, patterns in owners:
            if any(fnmatchcase(name, pattern) for name in names for pattern in patterns):
                yield f"{binary.member} is a copy of {owner}"


def rpath(wheel: UnpackedWheel) -> Iterator[str]:
    for binary in wheel.binaries.all:
        for entry in (*binary.rpath, *binary.runpath):
            if from_origin(entry, binary.member) is None:
                yield f"{binary.member} looks for libraries in {entry!r}"


def declared(wheel: UnpackedWheel, gpu_code: set[str]) -> Iterator[str]:
    if wheel.record is None:
        return
    for member in sorted(set(wheel.record.files) - set(wheel.file.members)):
        yield f"{member} is declared but missing"
    if gpu := wheel.record.gpu_code:
        wanted = {code for name in gpu.architectures for code in gpu.accelerator.code_for(name)}
        for code in () if ANY_CODE in gpu_code else sorted(wanted - gpu_code):
            yield f"{gpu.accelerator.title} architecture {code} is declared but in no library"


def record(wheel: UnpackedWheel) -> Iterator[str]:
    own_name = f"{wheel.file.dist_info}/RECORD"
    listed = wheel.file.listed_files()
    members = set(wheel.file.members)
    for member in sorted(listed.keys() - members):
        yield f"{member} is in RECORD but not in the wheel"
    for member in sorted(members - {own_name, f"{own_name}.jws", f"{own_name}.p7s"}):
        if member not in listed:
            yield f"{member} is not in RECORD"
            continue
        digest, size = listed[member]
        algorithm, _, expected = digest.partition("=")
        if algorithm not in _STRONG_HASHES:
            yield f"{member} has no SHA-2 hash in RECORD"
            continue
        with open(wheel.folder / member, "rb") as file:
            actual = base64.urlsafe_b64encode(files.digest_of(file, algorithm))
            if actual.decode().rstrip("=") != expected or size not in ("", str(file.tell())):
                yield f"{member} does not match its hash or size in RECORD"


def size(wheel: UnpackedWheel, limit_mb: float) -> Iterator[str]:
    megabytes = wheel.file.path.stat().st_size / 1e6
    if megabytes > limit_mb:
        remedy = sizes.remedy(wheel.file.path, limit_mb)
        yield f"the wheel is {megabytes:.2f} MB, over the limit of {limit_mb:g} MB; {remedy}"
