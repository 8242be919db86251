"""Finds or builds the library of a request, and loads it into this process."""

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
from opforge.jit.operators import Operators
from opforge.jit.request import Request
from opforge.launcher.settings import COMPILER_VARIABLES

_SHAPE_A_BUILD = ("CXX", "CC", "PATH", "TORCH_CUDA_ARCH_LIST", "USE_STABLE_ABI", "NO_STABLE_ABI")


class _Loaded(NamedTuple):
    digest: str
    file: Path
    module: Any


_LOADED: dict[str, list[_Loaded]] = {}
_OPERATORS: dict[str, Operators] = {}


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
            if not ("undefined symbol" in said and build.give_up_stable_abi()):
                raise
            result = _load(request, folder, record := build.run())
            build.remember_misfit(said)
        record.save(folder / "requests" / key)
        return result


def _load(request: Request, folder: Path, record: Record) -> Any:
    name, digest = request.name, record.key
    earlier, file = _LOADED.setdefault(name, []), folder / "libraries" / digest / f"{name}.so"
    if request.build_directory:  # some programs look for it there
        copy = Path(request.build_directory, file.name)
        if not copy.exists() or files.sha256(copy) != files.sha256(file):
            files.copy(file, copy)
    if not earlier or earlier[-1].digest != digest:
        if any(item.file == file for item in earlier):  # a file is started only once in a process
            files.copy(file, file := file.parent / str(len(earlier)) / file.name)
        earlier.append(_Loaded("", file, None))  # in case it fails
        with _OPERATORS.setdefault(name, Operators()).loading(file):
            if request.is_python_module:
                _import(name, earlier)
            else:
                torch.ops.load_library(str(file))  # type: ignore[no-untyped-call]
        earlier[-1] = earlier[-1]._replace(digest=digest)
    if not request.is_python_module:
        return str(earlier[-1].file)
    return earlier[-1].module or _import(name, earlier)


def _import(name: str, versions: list[_Loaded]) -> Any:
    """Makes the module of the last version."""
    # pybind11 would answer an earlier name with the earlier module.
    full_name = f"v{len(versions) - 1}.{name}" if versions[1:] else name
    before = sys.modules.get(name)
    spec = importlib.util.spec_from_file_location(full_name, versions[-1].file)
    assert spec
    assert spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    # Some kinds of module enter their name, which must neither keep old code nor hide a module.
    if name in sys.modules:
        is_foreign = all(before is not item.module for item in versions)
        sys.modules[name] = before if before and is_foreign else module
    versions[-1] = versions[-1]._replace(module=module)
    return module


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
