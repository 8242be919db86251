"""Reads and appends to `.ninja_deps`, where ninja keeps the headers that each object read.

The format has been version 4 since ninja 1.9. `ninja -t deps` prints the same, far more slowly,
and no ninja tool can update a record.
"""

import os
import struct
from array import array
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from opforge.base.errors import BuildError
from opforge.compile.paths import as_spelled

_MAGIC = b"# ninjadeps\n"
_HEADER = _MAGIC + struct.pack("=i", 4)
_IS_DEPS_RECORD = 1 << 31


class _Record(NamedTuple):
    path_number: int
    mtime: int
    input_numbers: "array[int]"


class DepsLog:
    def __init__(self, build_dir: Path) -> None:
        self._file = build_dir / ".ninja_deps"
        self._build_dir = str(build_dir)
        self._paths: list[str] = []
        self._numbers: dict[str, int] = {}
        """By a path as the log spells it."""
        self._records: dict[str, _Record] = {}
        data = self._file.read_bytes() if self._file.exists() else b""
        self._intact_size = self._parse(data) if data.startswith(_HEADER) else 0

    def __contains__(self, output: str) -> bool:
        return output in self._records

    def remove_if_unreadable(self) -> None:
        """Before CMake runs: it has ninja compact the log, which fails on a damaged header."""
        if not self._intact_size:
            self._file.unlink(missing_ok=True)

    def require_readable(self) -> None:
        """After ninja ran: an unknown format must not pass for "no headers were read"."""
        if not self._intact_size and self._file.exists() and self._file.stat().st_size:
            raise BuildError(
                "this ninja keeps its dependencies in a format that opforge cannot read",
                fix="upgrade opforge, or install ninja 1.13 beside it",
            )

    def inputs(self, output: str) -> list[str]:
        record = self._records.get(output)
        return [self._paths[index] for index in record.input_numbers] if record else []

    def mtime(self, output: str) -> int | None:
        """The mtime that the output had when its compile succeeded."""
        return self._records[output].mtime if output in self._records else None

    def record_mtimes(self, mtimes: Mapping[str, int]) -> None:
        changed = {
            path: self._records[path]._replace(mtime=mtime) for path, mtime in mtimes.items()
        }
        self._append(b"", changed)

    def record_inputs(self, inputs: Mapping[str, Iterable[str]]) -> None:
        """Replace what ninja noted for these outputs. It takes the paths of its log as they are."""
        known = len(self._paths)
        changed = {
            output: _Record(
                self._number(self._as_ninja_names(output)),
                os.stat(output).st_mtime_ns,
                array("I", (self._number(self._as_ninja_names(path)) for path in paths)),
            )
            for output, paths in inputs.items()
        }
        new_paths = [_path_record(*item) for item in self._numbers.items() if item[1] >= known]
        self._append(b"".join(new_paths), changed)

    def _as_ninja_names(self, path: str) -> str:
        """A generated header must keep the name under which ninja knows the step that makes it."""
        return path.removeprefix(f"{self._build_dir}/")

    def _number(self, path: str) -> int:
        if path not in self._numbers:
            self._numbers[path] = len(self._paths)
            self._paths.append(as_spelled(self._build_dir, path))
        return self._numbers[path]

    def _append(self, path_records: bytes, records: dict[str, _Record]) -> None:
        self._records |= records
        if not self._intact_size:
            self._intact_size = self._file.write_bytes(_HEADER)
        with open(self._file, "r+b") as file:
            file.seek(self._intact_size)
            file.write(path_records)
            for number, mtime, inputs in records.values():
                body = (
                    struct.pack("=iII", number, mtime & 0xFFFFFFFF, mtime >> 32) + inputs.tobytes()
                )
                file.write(struct.pack("=I", len(body) | _IS_DEPS_RECORD) + body)
            self._intact_size = file.truncate()

    def _parse(self, data: bytes) -> int:
        """Like ninja, stop at the first damaged record. Returns the size of what came before."""
        offset = len(_HEADER)
        try:
            while offset < len(data):
                (head,) = struct.unpack_from("=I", data, offset)
                size = head & ~_IS_DEPS_RECORD
                (body,) = struct.unpack_from(f"{size}s", data, offset + 4)
                if head & _IS_DEPS_RECORD:
                    index, low, high = struct.unpack_from("=iII", body)
                    inputs = array("I", body[12:])
                    if max(inputs, default=0) >= len(self._paths):
                        break
                    self._records[self._paths[index]] = _Record(index, high << 32 | low, inputs)
                elif struct.unpack("=i", body[-4:]) == (~len(self._paths),):
                    self._number(os.fsdecode(body[:-4].rstrip(b"\0")))
                else:
                    break
                offset += 4 + size
        except (struct.error, ValueError, IndexError):
            pass
        return offset


def _path_record(path: str, number: int) -> bytes:
    name = os.fsencode(path)
    body = name + bytes(-len(name) % 4) + struct.pack("=i", ~number)
    return struct.pack("=I", len(body)) + body
