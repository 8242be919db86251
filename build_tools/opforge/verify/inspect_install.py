"""Runs beside a freshly installed wheel: imports it, and checks what it says it holds.

Its first argument is a JSON file with the questions, which it replaces with the answers. Any others
are a script to run next in this process, and its arguments. With no questions, it answers whether
that script has used a GPU. It may not import opforge.
"""

import importlib
import json
import os
import runpy
import sys
import sysconfig
from pathlib import Path
from typing import Any


def inspect(
    package: str, files: list[str], gpu_only: list[str], for_gpu: list[str]
) -> dict[str, Any]:
    """Imports and loads the package. `gpu_only` and `for_gpu` are names of libraries."""
    before = files_in_use()
    module = importlib.import_module(package)
    loader = importlib.import_module(f"{package}._opforge")
    site_packages = Path(str(loader.__file__)).parent.parent
    if not Path(str(module.__file__ or loader.__file__)).is_relative_to(sys.prefix):
        sys.exit(f"{module.__file__} hides the installed wheel")
    # A package may load a GPU library in place of a CPU one that defines the same operators.
    if set(gpu_only).isdisjoint(loader.build_info()["loaded"]):
        loader.load()
    info = loader.build_info()
    if missing := [name for name in files if not (site_packages / name).is_file()]:
        sys.exit(f"the wheel lacks {', '.join(missing)}")
    for name in files:
        if name.endswith("_pb2.py"):
            importlib.import_module(name.removesuffix(".py").replace("/", "."))
    gpu_code_loaded = not set(for_gpu).isdisjoint(info["loaded"])
    has_gpu = gpu_code_loaded and importlib.import_module("torch").cuda.is_available()
    if has_gpu:
        loader.check_gpu()
    return {
        "isa": info["isa"],
        "has_code": bool(info["loaded"]),
        "gpu_code_loaded": gpu_code_loaded,
        "has_gpu": has_gpu,
        "loaded_files": loaded_from_elsewhere(before),
    }


def inspect_unknown(modules: list[str], libraries: list[str]) -> dict[str, Any]:
    """For a wheel that another tool built. If importing it loads no library, each is loaded."""
    torch, site = importlib.import_module("torch"), Path(sysconfig.get_path("platlib"))
    before, paths = files_in_use(), [str((site / name).resolve()) for name in libraries]
    for name in modules:
        # A module may be named like one for Python, and only be there for torch to load.
        try:
            importlib.import_module(name)
        except ImportError as problem:
            if "does not define module export function" not in str(problem):
                raise
    for path in filter(os.path.exists, paths) if files_in_use().isdisjoint(paths) else ():
        torch.ops.load_library(path)
    return {
        "isa": None,
        "has_code": not files_in_use().isdisjoint(paths),
        "has_gpu": False,
        "loaded_files": loaded_from_elsewhere(before),
    }


def loaded_from_elsewhere(before: set[str]) -> list[str]:
    torch = importlib.import_module("torch")
    own = (sys.prefix, os.path.dirname(os.__file__), *torch.__path__)
    folders = tuple(f"{path}/" for folder in own for path in (folder, Path(folder).resolve()))
    return [file for file in files_in_use() - before if not file.startswith(folders)]


def files_in_use() -> set[str]:
    """The modules and libraries in this process."""
    modules = [module for module in sys.modules.values() if type(module) is type(sys)]
    files = {str(vars(module).get("__file__")) for module in modules}
    if sys.platform == "linux":
        maps = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
        files |= {line.split(maxsplit=5)[-1] for line in maps}
    return {file for file in files if file.startswith("/")}


def has_used_gpu() -> bool:
    """Whether a tensor has been on one."""
    gpus = importlib.import_module("torch").cuda
    return gpus.is_initialized() and any(map(gpus.max_memory_allocated, range(gpus.device_count())))


if __name__ == "__main__":
    exchange = Path(sys.argv[1])
    questions = json.loads(exchange.read_bytes())
    answers = (
        (inspect if "package" in questions else inspect_unknown)(**questions) if questions else {}
    )
    del sys.argv[:2]
    try:
        if sys.argv:
            runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        exchange.write_text(json.dumps(answers or {"has_used_gpu": has_used_gpu()}))
