"""Runs a rebuild once more, watched and in silence, and writes the note that `idle.py` reads."""

import fcntl
import io
import marshal
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import opforge
from opforge.base import files
from opforge.base.context import Context
from opforge.base.errors import OpforgeError
from opforge.base.log import Logger
from opforge.cli import idle

_DOES_WORK = re.compile(
    r"subprocess\.Popen|shutil\.\w+|os\.(remove|rename|rmdir|\w*link|chmod|kill)"
)
# Free memory and cores only decide a number of jobs, and there are none.
_NO_FILES = re.compile(r"/sys/|/dev/|/proc/(?!driver/)")
_TIME_TAKEN = re.compile(r"(?m)(Up to date\S* in ).*$")


class _NotIdleError(BaseException):
    """It stops the watched rebuild before that changes anything."""


class _Copy(io.StringIO):
    """Collects what would be written to a stream."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


class _Watcher:
    def __init__(self) -> None:
        self.seen: dict[tuple[str, bool, bool], tuple[int, ...]] = {}
        self._is_on = False

    def note(self, path: object, *, is_exact: bool, follows_link: bool = True) -> None:
        """Before the file is read, so that an edit meanwhile shows next time."""
        if not (self._is_on and isinstance(path, (str, os.PathLike))):
            return
        key = (os.fspath(path), is_exact, follows_link)
        if key not in self.seen and not _NO_FILES.match(key[0]):
            self._is_on = False
            try:
                self.seen[key] = idle.state_of(key[0], is_exact=is_exact, follows_link=follows_link)
            finally:
                self._is_on = True

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Python has events for opening and listing, but none for asking about a file."""
        sys.addaudithook(self._on_event)
        with ExitStack() as patches:
            for module, name, options in (
                (files, "signature", {"is_exact": True}),
                (os, "stat", {"is_exact": False}),
                (os, "access", {"is_exact": False}),
                (os, "lstat", {"is_exact": False, "follows_link": False}),
                (os, "readlink", {"is_exact": False, "follows_link": False}),
            ):
                function = getattr(module, name)
                patches.callback(setattr, module, name, function)
                setattr(module, name, self._noting(function, options))
            self._is_on = True
            try:
                yield
            finally:
                self._is_on = False

    def _noting(self, function: Callable[..., Any], kind: dict[str, bool]) -> Callable[..., Any]:
        def call(path: object, *arguments: Any, **options: Any) -> Any:
            self.note(path, **{"follows_link": options.get("follow_symlinks", True), **kind})
            was_on, self._is_on = self._is_on, False  # a signature calls stat
            try:
                return function(path, *arguments, **options)
            finally:
                self._is_on = was_on

        return call

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_on:
            return
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_lock = writes and arguments[2] & os.O_APPEND
        waits = event == "fcntl.flock" and not arguments[1] & fcntl.LOCK_NB
        makes = event == "os.mkdir" and not os.path.isdir(arguments[0])
        if (writes and not is_lock) or waits or makes or _DOES_WORK.fullmatch(event):
            self._is_on = False
            raise _NotIdleError
        if event == "open":
            self.note(arguments[0], is_exact=True)
        elif event in ("os.listdir", "os.scandir"):
            self._note_listing(arguments[0] or ".")

    def _note_listing(self, folder: str) -> None:
        """An entry of a listing tells whether a link leads to a folder, with no call to see."""
        self.note(folder, is_exact=True)
        self._is_on, links = False, []
        with suppress(OSError), os.scandir(folder) as entries:
            links = [entry.path for entry in entries if entry.is_symlink()]
        self._is_on = True
        for link in links:
            self.note(link, is_exact=False)


def record(
    words: Sequence[str], root: Path, rebuild: Callable[[Context], object], context: Context
) -> None:
    """There is no note if `rebuild` finds anything to do."""
    note, watcher, out, err = root / idle.NOTE, _Watcher(), _Copy(1), _Copy(2)
    with suppress(_NotIdleError, OpforgeError, OSError):
        note.parent.mkdir(exist_ok=True)
        with watcher.watching():
            rebuild(context._replace(log=Logger(out, err, context.environ)))
            tool = Path(opforge.__file__).parent
            modules = (item for name, item in sys.modules.items() if name.startswith("opforge"))
            for file in (tool / "defaults.toml", *(module.__file__ for module in modules)):
                watcher.note(file, is_exact=True)
        text, count = _TIME_TAKEN.subn(rf"\1{idle.TIME_TAKEN}", out.getvalue())
        if count and not any(map(_may_change_unseen, watcher.seen.values())):
            noted = (idle.question(words), watcher.seen, text, err.getvalue())
            files.write_if_changed(note, marshal.dumps(noted))


def _may_change_unseen(state: tuple[int, ...]) -> bool:
    """On a file system that counts whole seconds, another write may yet get the same time."""
    changed = state[-1]
    return changed % 10**9 == 0 and 0 <= time.time() - changed / 10**9 < 2
