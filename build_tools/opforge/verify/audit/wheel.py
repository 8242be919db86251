"""An unpacked wheel, with all that the checks ask about it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet

from opforge.package import wheel_reader
from opforge.package.record import BuildRecord
from opforge.package.wheel_reader import WheelFile, malformed
from opforge.verify.audit import elf
from opforge.verify.audit.elf import ElfBinary


@dataclass(frozen=True)
class UnpackedWheel:
    file: WheelFile
    folder: Path
    binaries: tuple[ElfBinary, ...]
    torch: SpecifierSet | None
    """The versions of torch that installers will put beside it, if it asks for torch at all."""
    record: BuildRecord | None

    @property
    def claims_stable_abi(self) -> bool:
        return self.record is not None and not self.record.abi.uses_aten


@contextmanager
def unpacked(path: Path) -> Iterator[UnpackedWheel]:
    with wheel_reader.opened(path) as file, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        file.unpack(folder)
        binaries = tuple(_binaries(file, folder))
        yield UnpackedWheel(file, folder, binaries, _torch_requirement(file), file.build_record())


def _binaries(file: WheelFile, folder: Path) -> Iterator[ElfBinary]:
    for member in file.members:
        try:
            binary = elf.read(folder, member)
        except Exception as problem:  # on a damaged file, pyelftools raises errors of every kind
            raise malformed(file.path, f"{member} is a damaged binary: {problem}") from None
        if binary:
            yield binary


def _torch_requirement(file: WheelFile) -> SpecifierSet | None:
    required = file.requirements()
    on_torch = [r for r in required if r.name.lower() == "torch" and "extra" not in str(r.marker)]
    return SpecifierSet(",".join(str(r.specifier) for r in on_torch)) if on_torch else None
