"""Finds or builds the library of a request, and loads it into this process."""

import ctypes
import importlib.util
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from opforge.base import files
from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.base.locks import locked
from opforge.inputs import state
from opforge.inputs.record import Record
from opforge.jit.request import Request
from opforge.launcher.settings import COMPILER_VARIABLES

_SHAPE_A_BUILD = ("CXX", "CC", "PATH", "TORCH_CUDA_ARCH_LIST", "USE_STABLE_ABI", "NO_STABLE_ABI")
_REGISTERS_OPERATORS = re.compile(rb"_ZN5torch7LibraryC|17RegisterOperators|torch_library_init")


class _Loaded(NamedTuple):
    digest: str
    file: Path
    result: Any


_LOADED: dict[str, list[_Loaded]] = {}


def load(request: Request, context: Context, *, verbose: bool) -> Any:
    context = _with_writable_cache(context)
    environ, log = context.environ, context.log
    chosen = environ.get("TORCH_EXTENSIONS_DIR")
    top = Path(chosen, "opforge").absolute() if chosen else files.user_cache(environ) / "jit"
    place = state.fingerprint(request.name, sys.executable, torch.__file__, torch.__version__)
    folder = top / "{}-{}".format(re.sub(r"\W", "_", request.name)[:60], place)
    key = state.fingerprint(request, [*map(environ.get, (*_SHAPE_A_BUILD, *COMPILER_VARIABLES))])
    with locked(folder / "lock", f"another build of {request.name}", log.aside()):
        os.utime(folder)
        record = Record.load(folder / "requests" / key)
        if record and not state.Checker(environ).changes(record.rows):
            if verbose:
                log.say(f"{request.name} is up to date, on {record.notes['title']}")
            return _load(request, folder, record)
        from opforge.jit.building import Build

        build = Build(request, folder, context, verbose=verbose)
        record = build.run()
        try:
            result = _load(request, folder, record)
        except (ImportError, OSError) as problem:
            # It may link a library that takes ATen's own types.
            said = f"{problem} {problem.__cause__}"
            if not ("undefined symbol" in said and build.give_up_stable_abi(said)):
                raise
            result = _load(request, folder, record := build.run())
        record.save(folder / "requests" / key)
        return result


def _load(request: Request, folder: Path, record: Record) -> Any:
    name, digest = request.name, record.key
    earlier, file = _LOADED.setdefault(name, []), folder / "libraries" / digest / f"{name}.so"
    if request.build_directory:  # some programs look for it there
        copy = Path(request.build_directory, file.name)
        if not copy.exists() or files.sha256(copy) != files.sha256(file):
            files.copy(file, copy)
    if earlier and earlier[-1].digest == digest:
        return earlier[-1].result
    if any(item.digest == digest for item in earlier):  # a file is started only once in a process
        files.copy(file, file := file.parent / str(len(earlier)) / file.name)
    # pybind11 would answer an earlier name with the earlier module.
    full_name = f"v{len(earlier)}.{name}" if earlier else name
    _make_way([item.file for item in earlier if item.digest], file)
    earlier.append(_Loaded("", file, None))  # in case it fails, after others have made way
    if request.is_python_module:
        spec = importlib.util.spec_from_file_location(full_name, file)
        assert spec
        assert spec.loader
        spec.loader.exec_module(result := importlib.util.module_from_spec(spec))
    else:
        torch.ops.load_library(str(file))  # type: ignore[no-untyped-call]
    earlier[-1] = _Loaded(digest, file, result if request.is_python_module else str(file))
    return earlier[-1].result


def _make_way(earlier: list[Path], new: Path) -> None:
    """An operator that is defined twice would end the process."""
    ways = [getattr(ctypes.PyDLL(str(old)), "opforge_unregister", None) for old in earlier]
    for unregister in filter(None, ways):
        unregister(bytes(new))
    if all(ways) or not _REGISTERS_OPERATORS.search(new.read_bytes()):
        return
    if (child := os.fork()) == 0:
        try:
            os.close(2)
            ctypes.CDLL(str(new))
        finally:
            os._exit(0)
    if os.waitpid(child, 0)[1]:
        raise RuntimeError(
            f"{new.stem} has already defined its operators in this process, and ATen cannot "
            "replace them. Restart Python, or give the operators another namespace."
        )


def _with_writable_cache(context: Context) -> Context:
    with suppress(OSError):
        (cache := files.user_cache(context.environ)).mkdir(parents=True, exist_ok=True)
        if files.is_writable(cache):
            return context
    return context.with_variables({"XDG_CACHE_HOME": _private_folder(context.environ)})


def _private_folder(environ: Environ) -> str:
    """Its name is fixed, so that ranks share it."""
    folder = Path(environ.get("TMPDIR") or "/tmp", f"opforge-{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        if (found := folder.lstat()).st_uid == os.getuid() and not found.st_mode & 0o077:
            return str(folder)
    raise ConfigError(f"the cache is read-only, and {folder} is not this user's alone")
