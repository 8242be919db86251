"""Keeps a setup.py from changing anything outside its copy by accident. It is no sandbox."""

from __future__ import annotations

import builtins
import ctypes
import io
import os
import struct
from typing import Any

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# For each function of `os` that changes files, the places of the arguments that it changes.
_CHANGES = {
    **dict.fromkeys(("remove", "unlink", "rmdir", "mkdir", "chmod", "utime", "truncate"), (0,)),
    **dict.fromkeys(("symlink", "link"), (1,)),
    **dict.fromkeys(("rename", "replace"), (0, 1)),
}


class WriteGuard:
    """An audit hook could only make a write fail, and setup.py with it, so this wraps functions."""

    def __init__(self, scratch: str, stopped: list[str]) -> None:
        """Each path whose change it stops is added to `stopped`."""
        self._scratch, self._stopped = scratch, stopped

    def install(self) -> None:
        open_file, open_descriptor = builtins.open, os.open

        def guarded_file(file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
            if not options.get("opener"):  # which goes through os.open
                file = self._diverted(file, mode.strip("rbt") != "")
            return open_file(file, mode, *rest, **options)

        def guarded_descriptor(path: Any, flags: int, *rest: Any, **options: Any) -> int:
            path = self._diverted(path, bool(flags & _WRITES), options.get("dir_fd"))
            return open_descriptor(path, flags, *rest, **options)

        vars(builtins)["open"] = vars(io)["open"] = guarded_file
        vars(os)["open"] = guarded_descriptor
        for name, places in _CHANGES.items():
            self._skip_outside(name, places)

    def _outside(self, path: Any, folder: int | None, *, follow: bool) -> str | None:
        """Where it really lies, unless that is in the scratch folder."""
        if isinstance(path, int):
            return None
        start = os.getcwd() if folder is None else os.readlink(f"/proc/self/fd/{folder}")
        head, name = os.path.split(os.path.join(start, os.fsdecode(path)).rstrip("/") or "/")
        real = os.path.join(os.path.realpath(head), name)
        real = os.path.realpath(real) if follow else os.path.normpath(real)
        return None if f"{real}/".startswith((f"{self._scratch}/", "/dev/", "/proc/")) else real

    def _diverted(self, path: Any, writes: bool, folder: int | None = None) -> Any:
        """A write goes to a file in the scratch folder, from which it can be read back."""
        real = self._outside(path, folder, follow=True) if writes or self._stopped else None
        stand_in = f"{self._scratch}/work/outside{real}"
        if real and writes:
            self._stopped.append(real)
            os.makedirs(os.path.dirname(stand_in), exist_ok=True)
        return stand_in if real and (writes or os.path.isfile(stand_in)) else path

    def _skip_outside(self, name: str, places: tuple[int, ...]) -> None:
        function, follow = getattr(os, name), name in ("chmod", "utime", "truncate")

        def guarded(*arguments: Any, **options: Any) -> Any:
            named = (options[key] for key in ("path", "src", "dst") if key in options)
            paths, folder = (*arguments, *named), options.get("dir_fd")
            reals = [self._outside(paths[place], folder, follow=follow) for place in places]
            self._stopped += [r for r in reals if r and not (name == "mkdir" and os.path.isdir(r))]
            return None if any(reals) else function(*arguments, **options)

        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            abilities.update([guarded] if function in abilities else [])
        setattr(os, name, guarded)


def confine_programs(writable: list[str]) -> None:
    """Has Linux's Landlock, where it is on, refuse every write outside these folders."""
    create_ruleset, add_rule, restrict_self = 444, 445, 446  # the same on every processor
    libc, no_new_privileges = ctypes.CDLL(None), 38
    if libc.syscall(create_ruleset, None, 0, 1) < 3:  # older versions cannot refuse truncation
        return
    changes = 0x7FF2  # every right but those to read and to execute
    ruleset = libc.syscall(create_ruleset, struct.pack("Q", changes), 8, 0)
    for folder in filter(os.path.isdir, writable):
        descriptor = os.open(folder, os.O_PATH | os.O_NOFOLLOW)
        libc.syscall(add_rule, ruleset, 1, struct.pack("=Qi", changes, descriptor), 0)
        os.close(descriptor)
    libc.prctl(no_new_privileges, 1, 0, 0, 0)
    libc.syscall(restrict_self, ruleset, 0)
