"""Keeps what a hook returns out of the caches of pip and uv.

Both store it under the sources alone, and hand it to every later environment. But a wheel depends
on that environment's torch and on the flags, and its pin would replace another torch. Neither tool
lets a backend say so, hence this knowledge of how they store things.
"""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from opforge.base import files
from opforge.toolchain.front_end import FrontEnd

_UNPACKED_BY_PIP = re.compile(r"/pip-(install|wheel|req-build)-")
_SECONDS_BETWEEN_LOOKS = 0.005


def forget_metadata(front_end: FrontEnd, root: Path) -> None:
    """Only uv stores metadata by itself."""
    if entry := _detach_uv_entries(front_end, root):
        stored = entry / "metadata.msgpack"
        _remove_when(stored.exists, entry, [stored.name], front_end)


def forget_wheel(wheel: Path, front_end: FrontEnd, root: Path) -> Path:
    """Returns the wheel under the name to hand over."""
    stem = wheel.name.partition("-")[0]
    if entry := _detach_uv_entries(front_end, root):
        # Config-settings have a folder each. uv installs from where a link leads, not through it.
        names = [f"{folder}{name}" for folder in ("", "*/") for name in (f"{stem}-*", "*.msgpack")]

        def is_unpacked() -> bool:
            return any(path.is_symlink() for name in names for path in entry.glob(name))

        _remove_when(is_unpacked, entry, names, front_end)
    if not _UNPACKED_BY_PIP.search(str(root)):  # pip stores no wheel of a local folder
        return wheel
    if front_end.pip_command == "install":
        # pip installs what it has built, but looks up only file names whose tags it knows.
        head, _, platform = wheel.name.rsplit("-", 2)
        return wheel.rename(wheel.with_name(f"{head}-once{files.sha256(wheel)[:8]}-{platform}"))
    if front_end.pip_command == "wheel":  # the user gets this file, so its name has to stay
        usual = files.user_cache(front_end.environ).with_name("pip")
        cache = front_end.folder / os.path.expanduser(front_end.pip_setting("cache-dir") or usual)
        _remove_when(lambda: not root.exists(), cache, [f"wheels/*/*/*/*/{wheel.name}"], front_end)
    return wheel


def _detach_uv_entries(front_end: FrontEnd, root: Path) -> Path | None:
    """Removes the file by which uv would find our entry again, which it has locked for the hook.

    The entry of a git commit has no such file, and is returned.
    """
    opened = front_end.open_files() if front_end.is_uv else []
    folders = (file.parent for file in opened if re.search(r"/sdists-v\d+/", str(file)))
    locked = [folder for folder in folders if (folder / ".lock").exists()]
    own = [entry for entry in locked if root.is_relative_to(entry)]  # an unpacked sdist
    if commit := re.search(r"/git-v\d+/checkouts/\w+/(\w+)", str(root)):
        own = [entry for entry in locked if entry.name.startswith(commit[1])]
    elif not own:  # local folders, whose entries cannot be told apart
        local = (entry for entry in locked if entry.parent.name in ("path", "editable"))
        own = [entry for entry in local if not any(entry.glob("*/src"))]
    for pointer in [pointer for entry in own for pointer in entry.glob("revision.*")]:
        pointer.unlink()
    return next((entry for entry in own if entry.parents[1].name == "git"), None)


def _remove_when(
    is_used: Callable[[], bool], folder: Path, patterns: list[str], front_end: FrontEnd
) -> None:
    """The front end stores these files after the hook has ended, so a child waits for that."""
    if os.fork():
        return
    try:
        os.setsid()
        os.closerange(0, os.sysconf("SC_OPEN_MAX"))  # the front end waits for our output to end
        while front_end.is_running() and not is_used():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        for path in (path for pattern in patterns for path in folder.glob(pattern)):
            with suppress(OSError):
                path.unlink()
    finally:
        os._exit(0)
