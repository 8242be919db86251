"""Runs torch's own normalization operators on our kernels. csrc/ops/aten/ has the C++ side."""

import atexit
import contextlib
import ctypes
import functools
import signal
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from . import _aten, _opforge

_LIBRARIES = {"CPU": "normkernels._C", "CUDA": "normkernels._C_cuda"}

_lock = threading.Lock()
# For each dispatch key that is ours now, what gives it back.
_enabled: dict[str, contextlib.ExitStack] = {}


class _Restorer(contextlib.AbstractContextManager[None]):
    """Unlike a generator or an ExitStack, this does nothing unless a `with` block ends."""

    def __init__(self, keys: set[str]) -> None:
        self._keys = keys

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _switch(self._keys)


def enable(*, cuda: bool = False) -> contextlib.AbstractContextManager[None]:
    """Runs torch's own norms on our kernels, in the whole process, from this call on.

    That covers CPU tensors, and with `cuda` those on a GPU too. As a context manager, it restores
    the earlier state at the end of the block. No other thread may be running a norm meanwhile.
    In a build without compiled code, it only warns.
    """
    if cuda:
        _check_cuda()
    if not _library_files():
        warnings.warn(
            "this build of normkernels has no compiled kernels, so enable() changes nothing",
            RuntimeWarning,
            stacklevel=2,
        )
        return contextlib.nullcontext()
    return _Restorer(_switch({"CPU", "CUDA"} if cuda else {"CPU"}))


def disable() -> contextlib.AbstractContextManager[None]:
    """Gives torch its own kernels back. Like `enable`, it is also a context manager."""
    return _Restorer(_switch(set()))


# Python removes the operators that reach ATen's kernels as it exits, while norms may still run.
atexit.register(disable)


def _check_cuda() -> None:
    if _LIBRARIES["CUDA"] not in _opforge.build_info()["loaded"]:
        raise RuntimeError(
            "enable(cuda=True) needs normkernels' CUDA kernels, which are not loaded\n"
            "  fix: install CUDA builds of torch and of normkernels, or call enable()"
        )
    for device in range(torch.cuda.device_count()):
        _opforge.check_gpu(device)


def _switch(keys: set[str]) -> set[str]:
    """Makes exactly these dispatch keys ours, and returns those that were."""
    with _ctrl_c_deferred(), _lock:
        before = set(_enabled)
        for key in before - keys:
            _enabled.pop(key).close()
        for key in keys - before:
            _enabled[key] = _replace_kernels(key)
        return before


@contextlib.contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Half a switch would leave a kernel of ours with no way to reach ATen's."""
    handler, frames = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda _, frame: frames.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if frames:
            handler(signal.SIGINT, frames[0])


def _replace_kernels(key: str) -> contextlib.ExitStack:
    library = _compiled_library(key)
    with contextlib.ExitStack() as undo, _no_warning_about_overrides():
        for name in _aten.COMPOSITES if key == "CPU" else ():
            undo.enter_context(_aten.composite_served(name))
        for name in _aten.operators(key):
            undo.enter_context(_aten.original_kept(name, key, library.normkernels_set_error))
            if handle := library.normkernels_replace(name.encode()):
                undo.callback(library.normkernels_restore, ctypes.c_void_p(handle))
        return undo.pop_all()


@functools.cache
def _library_files() -> dict[str, Path]:
    libraries = _opforge.build_info()["libraries"]
    return {item["name"]: Path(__file__).parents[1] / item["file"] for item in libraries}


@functools.cache
def _compiled_library(key: str) -> Any:
    library = ctypes.PyDLL(str(_library_files()[_LIBRARIES[key]]))
    library.normkernels_replace.restype = ctypes.c_void_p
    return library


@contextlib.contextmanager
def _no_warning_about_overrides() -> Iterator[None]:
    was_warning_always = torch.is_warn_always_enabled()
    torch.set_warn_always(False)
    try:
        _use_up_the_warning()
        yield
    finally:
        torch.set_warn_always(was_warning_always)


@functools.cache
def _use_up_the_warning() -> None:
    """torch warns of the first override in a process. From C++, no filter could catch that."""
    library = torch.library.Library(_aten.ORIGINALS, "FRAGMENT")  # type: ignore[no-untyped-call]
    name = library.define("overridden() -> ()")  # type: ignore[no-untyped-call]
    with warnings.catch_warnings(action="ignore"):
        for _ in range(2):
            library.impl(name, lambda: None, "CPU", allow_override=True)  # type: ignore[no-untyped-call]
