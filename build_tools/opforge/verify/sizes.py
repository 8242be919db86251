"""What takes the room in a wheel, and what would bring it under a limit."""

import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from opforge.base import files
from opforge.base.log import size_text, some
from opforge.binary import elf
from opforge.binary.model import DamagedBinaryError, parsing
from opforge.project.prebuilt import is_library
from opforge.toolchain import accelerators

_DEBUG_SECTIONS = (".debug_info", ".debug_line", ".debug_str", ".debug_loc", ".debug_loclists")


class LibrarySize(NamedTuple):
    """In bytes of the wheel. Those of its parts are estimates, as if all compressed alike."""

    member: str
    whole: int
    architectures: Counter[str]
    debug_information: int

    @property
    def by_part(self) -> dict[str, int]:
        return {"all": self.whole, **dict(sorted(self.architectures.items()))}


def described(by_part: Mapping[str, int]) -> str:
    parts = ", ".join(f"{key} {size_text(size)}" for key, size in by_part.items() if key != "all")
    return size_text(by_part["all"]) + f" ({parts})" * bool(parts)


def of_libraries(wheel: Path) -> Iterator[LibrarySize]:
    with zipfile.ZipFile(wheel) as archive, files.scratch_folder() as scratch:
        for member in (item for item in archive.infolist() if is_library(item.filename)):
            file, sizes, debug = Path(archive.extract(member, scratch)), Counter[str](), 0
            with suppress(DamagedBinaryError), parsing():  # other checks report that
                for item in accelerators.ALL:
                    sizes = sum(
                        map(item.code_sizes, elf.read_sections(file, item.code_sections)), sizes
                    )
                debug = sum(map(len, elf.read_sections(file, _DEBUG_SECTIONS)))
            share = member.compress_size / max(member.file_size, 1)
            packed = Counter({name: int(size * share) for name, size in sizes.items()})
            yield LibrarySize(member.filename, member.compress_size, packed, int(debug * share))
            file.unlink()


def remedy(wheel: Path, limit_mb: float) -> str:
    """The debug information goes first, and then the largest architectures."""
    libraries = [*of_libraries(wheel)] if wheel.suffix == ".whl" else []
    excess, steps = wheel.stat().st_size - limit_mb * 1e6, []
    if debug := sum(library.debug_information for library in libraries):
        excess -= debug
        steps.append(f"compile without -g, which saves about {size_text(debug)}")
    architectures, dropped = sum((i.architectures for i in libraries), Counter[str]()), {}
    for name, size in architectures.most_common()[:-1]:
        if excess > 0:
            dropped[name], excess = size, excess - size
    if dropped:
        saved = size_text(sum(dropped.values()))
        steps.append(f"leave out the GPU code for {some([*dropped])}, which saves about {saved}")
    return "; ".join(steps) if excess <= 0 else "make it smaller"
