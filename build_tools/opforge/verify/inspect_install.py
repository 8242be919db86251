"""Runs beside a freshly installed wheel: imports it, and checks what it says it holds.

Its one argument is a JSON file with the questions, which it replaces with the answers. It may not
import opforge.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any


def inspect(
    package: str, files: list[str], gpu_only: list[str], for_gpu: list[str]
) -> dict[str, Any]:
    """The last two are names of libraries."""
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
    return {"isa": info["isa"], "gpu_code_loaded": gpu_code_loaded, "has_gpu": has_gpu}


if __name__ == "__main__":
    exchange = Path(sys.argv[1])
    exchange.write_text(json.dumps(inspect(**json.loads(exchange.read_bytes()))))
