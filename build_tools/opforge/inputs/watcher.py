"""Notes what the Python code of this process looks at, writes and starts.

Each input is described just before the code sees it, so that an edit meanwhile shows later.
"""

from __future__ import annotations

import functools
import os
import pathlib
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import all_suffixes
from typing import Any

from opforge.inputs import programs, state

Listener = Callable[[str, Any], None]
"""Gets "write" and a path, "start" and a command, or another of Python's events and its details.

Before each look at a path or a variable, it also gets the kind of row and its subject.
"""

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + "/"
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + "/", "<frozen")
_NO_FILES = ("/proc/", "/sys/", "/dev/")
_HARDWARE = ("/proc/cpuinfo", "/proc/driver/", "/sys/bus/", "/sys/class/", "/sys/devices/")
_SHOW_TIMES = ("getmtime", "getctime", "newer")
_SHOW_SIZE_OR_TIMES = ("stat", "lstat", "getsize")
# Python's events for changing files, with the places of the paths among their details.
_WRITES = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.chmod", "os.truncate"), (0,)),
    **dict.fromkeys(("os.symlink", "os.link"), (1,)),
    "os.rename": (0, 1),
    "shutil.rmtree": (0,),
}


def is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


def is_project_code(file: str) -> bool:
    return not (is_installed(file) or file.startswith((*_STANDARD_LIBRARY, _OURS)))


def is_called_by_project() -> bool:
    """Whether the nearest caller outside Python's own library is code of the project."""
    frame: Any = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(_OURS) and (is_installed(file) or is_project_code(file)):
            return is_project_code(file)
        frame = frame.f_back
    return False


class Watcher:
    def __init__(self, *, watches_opforge: bool = False) -> None:
        """Watching opforge itself takes no hashes, and counts every size and time that it sees."""
        self.rows: dict[tuple[str, str], state.Row] = {}
        self.written: set[str] = set()
        self.programs: list[tuple[str, list[str], dict[str, str]]] = []
        """Each as its folder, its command and its variables. A shell's text is one word."""
        self.listeners: list[Listener] = []
        self._watches_opforge, self._is_on = watches_opforge, False
        self._environ, self._thread = dict(os.environ), threading.local()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Python has events for opening and listing, but none for asking about a file."""
        environ: Any = type(os.environ)
        # Before 3.11, pathlib keeps references of its own to the functions of `os`.
        holders = [os, *filter(None, [vars(pathlib).get("_NormalAccessor")])]
        patches = [
            (holder, name, getattr(holder, name), self._noting(getattr(os, name)))
            for holder in holders
            for name in ("stat", "lstat", "access", "readlink")
            if hasattr(holder, name)
        ]
        patches += self._variable_patches(environ)
        for holder, name, _, replacement in patches:
            setattr(holder, name, replacement)
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._on_event)
        self._is_on = True
        try:
            yield
        finally:
            self._is_on = False
            sys.meta_path.remove(self)
            for holder, name, original, _ in patches:
                setattr(holder, name, original)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For this thread only."""
        was_paused, self._thread.is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._thread.is_paused = was_paused

    def note(self, kind: str, subject: str) -> None:
        if (kind, subject) not in self.rows and not self._is_paused:
            with self.paused():
                self.rows[kind, subject] = state.describe(kind, subject, self._environ)

    def find_spec(self, name: str, path: Any = None, target: object = None) -> None:
        """As an import finder: a new module may hide the one that is found, or be a missed one."""
        last = name.rpartition(".")[2]
        for place in filter(
            None, map(_absolute, () if self._watches_opforge else path or sys.path)
        ):
            if is_project_code(f"{place}/"):
                names = (last + suffix for suffix in ("", *all_suffixes()))
                self.note(state.LISTING, state.entries_of(place, names))
                self.note(state.PRESENCE, f"{place}/{last}/__init__.py")
            elif path is None:
                self.note(state.LISTING, place)

    def invalidate_caches(self) -> None:
        """An import finder must have this."""

    @property
    def _is_paused(self) -> bool:
        return not self._is_on or getattr(self._thread, "is_paused", False)

    def _note_path(self, kind: str, path: object) -> None:
        if whole := _absolute(path):
            self._tell(kind, whole)
            if whole.startswith(_HARDWARE):
                self.note(state.CONTENT, state.BOOT_ID)
            elif not whole.startswith(_NO_FILES):
                self.note(kind, whole)

    def _note_read(self, path: object) -> None:
        file = _absolute(path) or ""
        folder, name = os.path.split(file)
        if folder.endswith("/__pycache__"):  # it stands for its source, which is never opened
            file = f"{os.path.dirname(folder)}/{name.partition('.')[0]}.py"
        is_hashed = is_project_code(file) and not self._watches_opforge
        self._note_path(state.CONTENT if is_hashed else state.STAMP, file)

    def _on_event(self, event: str, details: tuple[Any, ...]) -> None:
        if not event.startswith(_EVENTS) or self._is_paused:
            return
        if event == "open" and not details[2] & (os.O_WRONLY | os.O_RDWR):
            self._note_read(details[0])
        elif event in ("os.remove", "os.rmdir") and details[1] not in (None, -1):
            return  # below a folder descriptor, as in `rmtree`, which has an event of its own
        elif event == "open" or event in _WRITES:
            if event == "open" and not details[2] & (os.O_TRUNC | os.O_EXCL | os.O_WRONLY):
                self._note_read(details[0])
            for path in filter(None, (_absolute(details[i]) for i in _WRITES.get(event, (0,)))):
                with self.paused():
                    is_idle = event == "os.mkdir" and os.path.lexists(path)
                if not (is_idle or path.startswith(_NO_FILES)):
                    self._tell("write", path)
                    self.written.add(os.path.normpath(path))
        elif event in ("os.listdir", "os.scandir"):
            if not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
                self._note_path(state.LISTING, details[0] or ".")
        elif command := _command(event, details):
            folder = _absolute(details[2] if event == "subprocess.Popen" else None) or os.getcwd()
            self._tell("start", command)
            self.programs.append((folder, command, self._variables_of(event, details)))
        elif event == "sqlite3.connect":  # which opens its files without Python
            with self.paused():
                from urllib.parse import unquote, urlsplit

            name = os.fsdecode(details[0])
            file = unquote(urlsplit(name).path) if name.startswith("file:") else name
            for path in (file, f"{file}-wal") if file not in ("", ":memory:") else ():
                self._note_read(path)
        elif event in ("import", "ctypes.dlopen"):  # a compiled module or library
            self._note_path(state.STAMP, details[event == "import"])
        else:
            self._tell(event, details)

    def _variables_of(self, event: str, details: tuple[Any, ...]) -> dict[str, str]:
        given = details[-1] if event in _TAKE_A_COMMAND else None
        with self.paused():
            items = (os.environ if given is None else given).items()
            variables = {os.fsdecode(name): os.fsdecode(value) for name, value in items}
        return programs.own_variables(variables, self._environ)

    def _tell(self, event: str, subject: object) -> None:
        if not self.listeners or self._is_paused:
            return
        with self.paused():
            for listener in self.listeners:
                listener(event, subject)

    def _noting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(path: object, *arguments: Any, **options: Any) -> Any:
            if not self._is_paused and options.get("dir_fd") is None:
                is_stamped = "stat" in function.__name__ and self._uses_size_or_times()
                # A stamp says all that a `stat` has, and opforge's own note has thousands.
                follows = function.__name__ == "stat" and options.get("follow_symlinks", True)
                if not (is_stamped and follows and self._watches_opforge):
                    self._note_path(state.PRESENCE, path)
                if is_stamped:
                    self._note_path(state.STAMP, path)
            return function(path, *arguments, **options)

        noting = functools.partial(call)  # unlike a function, it never becomes a method
        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            abilities.update([noting] if function in abilities else [])
        return functools.update_wrapper(noting, function)

    def _uses_size_or_times(self) -> bool:
        """Libraries call `stat` for much else, such as to tell a file from a folder."""
        frame: Any = sys._getframe(2)
        if frame.f_code.co_name in _SHOW_TIMES:
            return True
        if frame.f_code is state.presence.__code__:  # or any new file in $HOME would count
            return False
        while (file := frame.f_code.co_filename).startswith(_STANDARD_LIBRARY):
            if is_installed(file) or frame.f_code.co_name not in _SHOW_SIZE_OR_TIMES:
                return False
            frame = frame.f_back
        return self._watches_opforge or is_project_code(file)

    def _variable_patches(self, environ: Any) -> list[tuple[Any, str, Any, Any]]:
        """A package that copies the environment, to start a program, has read none of it."""
        getitem, iterate = environ.__getitem__, environ.__iter__
        being_copied: set[str] = set()

        def noting_iter(mapping: Any) -> Any:
            if is_called_by_project():
                self._tell(state.VARIABLE, "*")
                self.note(state.VARIABLE, "*")
            else:
                being_copied.update(iterate(mapping))
            return iterate(mapping)

        def noting_getitem(mapping: Any, name: Any) -> Any:
            if name in being_copied and not is_called_by_project():
                being_copied.discard(name)
            elif os.fsdecode(name) not in state.SET_BY_THE_SHELL:
                self._tell(state.VARIABLE, os.fsdecode(name))
                self.note(state.VARIABLE, os.fsdecode(name))
            return getitem(mapping, name)

        return [
            (environ, "__iter__", iterate, noting_iter),
            (environ, "__getitem__", getitem, noting_getitem),
        ]


_TAKE_A_COMMAND = ("subprocess.Popen", "os.posix_spawn", "os.exec")
_EVENTS = (
    *("open", "os.", "shutil.", "subprocess.", "import"),
    *("ctypes.dlopen", "socket.", "fcntl.", "sqlite3.connect"),
)


def _absolute(path: object) -> str | None:
    """None for a file descriptor. A `..` stays, since it may follow a link."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    name = os.fsdecode(path)
    whole = name if name.startswith("/") else f"{os.getcwd()}/{name}"
    return "/" + "/".join(part for part in whole.split("/") if part not in ("", "."))


def _command(event: str, details: tuple[Any, ...]) -> list[str]:
    """Empty unless the event starts a program, or asks a server."""
    if event == "os.system":
        return ["/bin/sh", "-c", os.fsdecode(details[0])]
    if event in _TAKE_A_COMMAND:
        return [os.fsdecode(word) for word in (details[0], *details[1][1:])]
    if event == "import" and details[0] == "multiprocessing.popen_spawn_posix":
        return ["multiprocessing"]  # which starts Python without an event
    return [event] if event in ("os.fork", "os.forkpty", "socket.connect") else []
