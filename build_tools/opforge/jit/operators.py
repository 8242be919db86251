"""Lets an edited library define again the operators that it has defined in this process."""

import ctypes
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

_UNREGISTER = "opforge_unregister"
_DEFINES_THROUGH_ATEN = re.compile(rb"_ZN5torch7LibraryC|17RegisterOperators")


class _Definition(NamedTuple):
    signature: object
    library: Any
    file: Path


class Operators:
    """Those of the libraries that were loaded under one name."""

    def __init__(self) -> None:
        self._defined: dict[str, _Definition] = {}
        self._loaded: list[Path] = []

    @contextmanager
    def loading(self, file: Path) -> Iterator[None]:
        """Meanwhile, a library on our headers hands its definitions to this object."""

        def define(name: str, signature: object, create: Callable[[], Any]) -> None:
            old = self._defined.get(name)
            if old and old.file != file:
                self._take_away(name, keeps_definition=old.signature == signature)
                if old.signature == signature:
                    self._defined[name] = old._replace(file=file)
                    return
            self._defined[name] = _Definition(signature, create(), file)

        self._make_way(file)
        (hooks := vars(threading.current_thread()))["opforge_define"] = define
        try:
            yield
        finally:
            del hooks["opforge_define"]
            self._loaded.append(file)

    def _take_away(self, name: str, *, keeps_definition: bool) -> None:
        """While a definition stays, what refers to it reaches the new kernels."""
        for file in self._loaded:
            if unregister := _function_of(file):
                unregister(name.encode())
        if not keeps_definition:
            _disarm(name)
            self._defined.pop(name).library._destroy()

    def _make_way(self, file: Path) -> None:
        """With torch's own headers, an operator that is defined twice would end the process."""
        content = file.read_bytes() if self._loaded else b""
        uses_aten = _UNREGISTER.encode() not in content and _DEFINES_THROUGH_ATEN.search(content)
        if not (uses_aten or b"torch_library_def" in content) or _loads_in_a_copy(file):
            return
        for name in [*self._defined]:
            self._take_away(name, keeps_definition=False)
        if not _loads_in_a_copy(file):
            raise RuntimeError(
                f"{file.stem} has already defined its operators in this process, and ATen cannot "
                "replace them. Restart Python, or give the operators another namespace."
            )


def _function_of(file: Path) -> Any:
    try:
        return getattr(ctypes.PyDLL(str(file), os.RTLD_NOLOAD), _UNREGISTER, None)
    except OSError:  # it has failed to load
        return None


def _disarm(name: str) -> None:
    """torch's objects for an operator would go on to use its freed definition."""
    space, _, short = name.partition(".")[0].partition("::")

    def refuse(*_: object, **__: object) -> None:
        raise RuntimeError(f"{name} has changed; take it from torch.ops.{space}.{short} again")

    if packet := vars(getattr(torch.ops, space)).get(short):
        for item in (packet, *(getattr(packet, overload) for overload in packet)):
            item._op = item._op_dk = refuse
            vars(item).pop("_handle", None)


def _loads_in_a_copy(file: Path) -> bool:
    """Whether a copy of this process survives it."""
    if (child := os.fork()) == 0:
        try:
            os.close(2)
            ctypes.CDLL(str(file))
        finally:
            os._exit(0)
    return not os.waitpid(child, 0)[1]
