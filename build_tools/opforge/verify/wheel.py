"""An unpacked wheel, with all that the audit and the smoke test ask about it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from opforge.base import files
from opforge.package import wheel_reader
from opforge.package.record import BuildRecord
from opforge.package.wheel_reader import WheelFile
from opforge.verify.loading import binaries
from opforge.verify.loading.binaries import WheelBinaries


class UnpackedWheel(NamedTuple):
    file: WheelFile
    folder: Path
    record: BuildRecord | None
    binaries: WheelBinaries


@contextmanager
def unpacked(path: Path) -> Iterator[UnpackedWheel]:
    with wheel_reader.opened(path) as file, files.scratch_folder() as folder:
        record = file.build_record()
        found = binaries.read(
            file.unpack(folder),
            file.requirements(),
            [library.file for library in record.libraries] if record else [],
            for_windows=file.is_for_windows,
        )
        if record:
            found = replace(
                found,
                required_libraries=[*map(os.path.basename, record.required_libraries)],
                system_libraries=record.system_libraries,
            )
        yield UnpackedWheel(file, folder, record, found)
