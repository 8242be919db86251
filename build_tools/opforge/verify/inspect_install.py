"""Runs beside a freshly installed wheel: imports it, and checks what it says it holds."""

import importlib
import json
import sys
from pathlib import Path


def main(package: str, result_file: str) -> None:
    module = importlib.import_module(package)
    loader = importlib.import_module(f"{package}._opforge")
    site_packages = Path(str(loader.__file__)).parent.parent
    if not Path(str(module.__file__ or loader.__file__)).is_relative_to(sys.prefix):
        sys.exit(f"{module.__file__} hides the installed wheel")
    info = loader.build_info()
    # A package may load a CUDA library in place of a CPU one that defines the same operators.
    if not any(item["cuda_only"] and item["name"] in info["loaded"] for item in info["libraries"]):
        loader.load()
        info = loader.build_info()
    missing = [name for name in info["files"] if not (site_packages / name).is_file()]
    if missing:
        sys.exit(f"the wheel lacks {', '.join(missing)}")
    for name in info["files"]:
        if name.endswith("_pb2.py"):
            importlib.import_module(name.removesuffix(".py").replace("/", "."))
    torch = importlib.import_module("torch")
    has_cuda = any(item["cuda"] and item["name"] in info["loaded"] for item in info["libraries"])
    has_gpu = has_cuda and torch.cuda.is_available()
    if has_gpu:
        loader.check_gpu()
    result = {"isa": info["isa"], "cuda_loaded": has_cuda, "has_gpu": has_gpu}
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
