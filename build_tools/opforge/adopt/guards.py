"""Keeps a setup.py from changing anything outside its copy by accident. It is no sandbox.

It runs in the Python of that setup.py, and writes a line to a log for each thing that it stops.
"""

import builtins
import ctypes
import io
import json
import os
import re
import struct
import subprocess
import sys
import traceback
from typing import Any

TOOLKIT_FILE = "This file stands for one of the CUDA toolkit.\n"

_INSTALLS = re.compile(r"\b(pip[\d.]*|conda|mamba)(\s+-\S+)*\s+(un)?install\b")
_BUILDS = re.compile(r"(\S*/)?(cmake\s.*--build|make|cargo|bazel|meson)(\s|$)")
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# For each function of `os` that changes files, the places of the arguments that it changes.
_CHANGES = {
    **dict.fromkeys(("remove", "unlink", "rmdir", "mkdir", "chmod", "utime", "truncate"), (0,)),
    **dict.fromkeys(("symlink", "link"), (1,)),
    **dict.fromkeys(("rename", "replace"), (0, 1)),
}


class _Guards:
    def __init__(self, scratch: str, log: str) -> None:
        self._scratch = scratch
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)

    def note(self, kind: str, subject: str) -> None:
        os.write(self._log, f"{json.dumps([kind, subject])}\n".encode())

    def outside(self, path: Any, folder: "int | None", *, follow: bool) -> "str | None":
        """Where it really lies, unless that is in the scratch folder."""
        if isinstance(path, int):
            return None
        start = os.getcwd() if folder is None else os.readlink(f"/proc/self/fd/{folder}")
        head, name = os.path.split(os.path.join(start, os.fsdecode(path)).rstrip("/") or "/")
        real = os.path.join(os.path.realpath(head), name)
        real = os.path.realpath(real) if follow else os.path.normpath(real)
        return None if f"{real}/".startswith((f"{self._scratch}/", "/dev/", "/proc/")) else real

    def stand_in_for(self, path: Any, writes: bool, folder: "int | None" = None) -> Any:
        """A write goes to a file in the scratch folder, from which it can be read back."""
        real = self.outside(path, folder, follow=True)
        stand_in = f"{self._scratch}/outside{real}"
        if real and writes:
            self.note("write", real)
            os.makedirs(os.path.dirname(stand_in), exist_ok=True)
        return stand_in if real and (writes or os.path.isfile(stand_in)) else path

    def divert_opening(self) -> None:
        open_file, open_descriptor = builtins.open, os.open

        def guarded_file(file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
            if not options.get("opener"):  # which goes through os.open
                file = self.stand_in_for(file, mode.strip("rbt") != "")
            return open_file(file, mode, *rest, **options)

        def guarded_descriptor(path: Any, flags: int, *rest: Any, **options: Any) -> int:
            path = self.stand_in_for(path, bool(flags & _WRITES), options.get("dir_fd"))
            return open_descriptor(path, flags, *rest, **options)

        vars(builtins)["open"] = vars(io)["open"] = guarded_file
        vars(os)["open"] = guarded_descriptor

    def skip_outside(self, name: str, places: "tuple[int, ...]") -> None:
        function, follow = getattr(os, name), name in ("chmod", "utime", "truncate")

        def guarded(*arguments: Any, **options: Any) -> Any:
            named = (options[key] for key in ("path", "src", "dst") if key in options)
            paths, folder = (*arguments, *named), options.get("dir_fd")
            reals = [self.outside(paths[place], folder, follow=follow) for place in places]
            if not any(reals):
                return function(*arguments, **options)
            for real in filter(None, reals):
                if not (name == "mkdir" and os.path.isdir(real)):
                    self.note("write", real)
            return None

        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            abilities.update([guarded] if function in abilities else [])
        setattr(os, name, guarded)

    def skip_installers(self, *, refuses_builds: bool) -> None:
        start, system = subprocess.Popen.__init__, os.system

        def is_skipped(command: Any) -> bool:
            words = command if isinstance(command, (list, tuple)) else [command]
            text = " ".join(map(os.fsdecode, words))
            if refuses_builds and _BUILDS.match(text):
                sys.exit(f"it runs `{text:.100}`")
            match = _INSTALLS.search(text)
            self.note("install" if match else "program", text[match.start() :] if match else text)
            return bool(match)

        def guarded(process: Any, args: Any, *rest: Any, **options: Any) -> None:
            start(process, ["/bin/sh", "-c", ":"] if is_skipped(args) else args, *rest, **options)

        subprocess.Popen.__init__ = guarded  # type: ignore[assignment, method-assign]
        vars(os)["system"] = lambda command: 0 if is_skipped(command) else system(command)

    def watch_toolkit(self, toolkit: str) -> None:
        """The pretended one is all but empty, so what setup.py seeks there is noted."""
        stat, open_file = os.stat, builtins.open

        def below(path: Any) -> bool:
            is_below = isinstance(path, (str, os.PathLike)) and str(path).startswith(f"{toolkit}/")
            is_absent = is_below and not os.access(path, os.F_OK)
            if (
                is_absent
                and not str(path).startswith(f"{toolkit}/bin/")
                and _is_asked_by_setup_py()
            ):
                self.note("toolkit", os.path.relpath(path, toolkit))
            return is_absent

        def noting_stat(path: Any, *rest: Any, **options: Any) -> Any:
            below(path)
            return stat(path, *rest, **options)

        def on_event(event: str, arguments: "tuple[Any, ...]") -> None:
            if event in ("os.listdir", "os.scandir") and str(arguments[0]).startswith(toolkit):
                self.note("toolkit", os.path.relpath(f"{arguments[0]}/*", toolkit))
            elif event in ("glob.glob", "shutil.copytree"):
                below(arguments[0])
            elif event == "shutil.copyfile" and below(arguments[0]):
                os.makedirs(os.path.dirname(arguments[0]), exist_ok=True)
                with open_file(arguments[0], "w") as file:
                    file.write(TOOLKIT_FILE)

        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            abilities.update([noting_stat] if stat in abilities else [])
        vars(os)["stat"] = noting_stat
        sys.addaudithook(on_event)


def _is_asked_by_setup_py() -> bool:
    """And not by torch, which looks there for reasons of its own."""
    frames = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    return not any("/torch/utils/" in file for file in frames)


def _confine_programs(scratch: str) -> None:
    """Linux's Landlock, where it is on, refuses their writes. Its calls have no wrapper in libc."""
    create_ruleset, add_rule, restrict_self, no_new_privileges = 444, 445, 446, 38
    libc = ctypes.CDLL(None)
    version = libc.syscall(create_ruleset, None, 0, 1)
    if version < 3:  # older ones cannot refuse truncation, or allow a move between folders
        return
    changes = 0x7FF2  # every right but those to read and to execute
    ruleset = libc.syscall(create_ruleset, struct.pack("Q", changes), 8, 0)
    for folder in (scratch, "/dev"):
        libc.syscall(add_rule, ruleset, 1, struct.pack("=Qi", changes, os.open(folder, 0)), 0)
    libc.prctl(no_new_privileges, 1, 0, 0, 0)
    libc.syscall(restrict_self, ruleset, 0)


def install(
    scratch: str, toolkit: str, log: str, refuses_builds: bool, confines_programs: bool
) -> None:
    guards = _Guards(scratch, log)
    if confines_programs:
        _confine_programs(scratch)
    guards.watch_toolkit(toolkit)
    guards.divert_opening()
    for name, places in _CHANGES.items():
        guards.skip_outside(name, places)
    guards.skip_installers(refuses_builds=refuses_builds)
