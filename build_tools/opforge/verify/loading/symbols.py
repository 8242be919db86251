"""Finds the symbols that a helper library uses and that nothing in the process will define.

The linker refuses these in a declared library, but lets them pass in the libraries that it links.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from opforge import binary
from opforge.base.log import some
from opforge.binary.dependencies import Load, Need, follow
from opforge.binary.model import Binary, DamagedBinaryError
from opforge.toolchain import provided_libraries
from opforge.verify.loading import providers
from opforge.verify.loading.binaries import WheelBinaries
from opforge.verify.loading.faults import Fault

_FROM_PYTHON_OR_A_SANITIZER = re.compile(r"_?Py|__(sanitizer|[almt]san|hwasan|ubsan)_")


def undefined_symbols(
    wheel: WheelBinaries, folders: Sequence[str], installed: Callable[[], list[Path]]
) -> Iterator[Fault]:
    """Checks each helper. `folders` are searched, and `installed` may be loaded already."""
    symbols_of = cache(binary.read_symbols)
    loads = [load for first, load in wheel.loads.items() if first in wheel.declared]
    for helper in () if wheel.shares_symbols else wheel.all:
        its_loads = [load for load in loads if helper in load.binaries]
        if helper.member in wheel.declared or not its_loads:
            continue
        try:
            used = symbols_of(helper).unversioned_imports
            missing = {name for name in used if not _FROM_PYTHON_OR_A_SANITIZER.match(name)}
            for other in _in_process(its_loads, folders, installed) if missing else ():
                # A library that cannot be found or read may define anything.
                missing = missing - symbols_of(other).exports if other else set()
                if not missing:
                    break
        except DamagedBinaryError:
            continue
        if missing:
            yield Fault(
                f"{helper.member} uses {some(sorted(missing), 5)}, "
                "which no library that is loaded with it defines",
                f"link {Path(helper.member).name} with the library or source that defines it",
            )


def _in_process(
    loads: list[Load], folders: Sequence[str], installed: Callable[[], list[Path]]
) -> Iterator[Binary | None]:
    """Yields each binary that may be in the process, nearest first, or None for one not found."""
    yield from (item for load in loads for item in load.binaries)
    read, files = cache(binary.read_if_sound), installed()
    searched = [*folders, *{str(file.parent) for file in files}, *providers.system_folders()]

    def find(need: Need) -> Binary | None:
        elsewhere = (os.path.join(top, need.name) for top in (*need.absolute_folders, *searched))
        found = (read(Path(p).resolve()) for p in (*need.places, *elsewhere) if os.path.isfile(p))
        # The system may have 32-bit libraries too.
        return need.loaded or next((b for b in found if b and b.machine == need.by.machine), None)

    needed = (find(need) for load in loads for need in load.unmet)
    for first in chain(needed, filter(None, map(read, files))):
        if first is None:
            yield None
            continue
        load = follow(first, find)
        yield from load.binaries
        for need in load.unmet:
            if not (need.by.path in files or provided_libraries.is_provided(need.name)):
                yield None
