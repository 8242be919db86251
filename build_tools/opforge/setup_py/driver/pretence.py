"""Makes torch describe another machine."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import types
from typing import Any

# Roughly those of an A100.
_PROPERTIES = {
    "name": "GPU",
    "gcnArchName": "gfx90a",
    "total_memory": 40 << 30,
    "multi_processor_count": 108,
    "max_threads_per_block": 1024,
    "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 65536,
    "shared_memory_per_block": 49152,
    "shared_memory_per_block_optin": 166912,
    "shared_memory_per_multiprocessor": 167936,
    "L2_cache_size": 40 << 20,
    "warp_size": 32,
    "is_integrated": 0,
    "is_multi_gpu_board": 0,
}


def pretend_on_import(gpu: dict[str, Any] | None) -> None:
    """Not before, since setup.py may first set variables for torch, or never import it."""

    class Finder:
        @staticmethod
        def find_spec(name: str, path: object = None, target: object = None) -> Any:
            if name != "torch":
                return None
            sys.meta_path.remove(Finder)
            spec: Any = importlib.util.find_spec(name)
            if spec is not None:
                execute = spec.loader.exec_module

                def execute_and_pretend(module: Any) -> None:
                    execute(module)
                    pretend(gpu)

                spec.loader.exec_module = execute_and_pretend
            return spec

    if "torch" in sys.modules:
        pretend(gpu)
    else:
        sys.meta_path.insert(0, Finder)


def pretend(gpu: dict[str, Any] | None) -> None:
    """`gpu` has a toolkit's `home` and `version`, a `capability`, and perhaps `is_amd`.

    With None there is neither a GPU nor a toolkit.
    """
    torch: Any = importlib.import_module("torch")
    extension: Any = importlib.import_module("torch.utils.cpp_extension")
    amd, nvidia = (gpu, {}) if gpu and gpu.get("is_amd") else ({}, gpu or {})
    extension.CUDA_HOME, torch.version.cuda = nvidia.get("home"), nvidia.get("version")
    extension.ROCM_HOME, torch.version.hip = amd.get("home"), amd.get("version")
    extension.IS_HIP_EXTENSION, torch.has_cuda = bool(amd), bool(gpu)
    torch.cuda.is_available = torch.backends.cuda.is_built = lambda: bool(gpu)
    torch.cuda.device_count = lambda: int(bool(gpu))
    if amd:
        extension.HIP_HOME = amd["home"]
        extension.ROCM_VERSION = tuple(map(int, amd["version"].split(".")[:2]))
    if gpu:
        major, minor = gpu["capability"]
        facts = types.SimpleNamespace(major=major, minor=minor, **_PROPERTIES)
        facts.gcnArchName = gpu.get("amd_name", facts.gcnArchName)
        built_for = torch.cuda.get_arch_list() if torch._C._has_cuda else []
        torch.cuda.get_arch_list = lambda: built_for or [f"sm_{major}{minor}"]
        torch.cuda.is_bf16_supported = lambda *_, **__: major >= 8
        torch.cuda.current_device = lambda: 0
        torch.cuda.get_device_name = lambda *_, **__: facts.name
        torch.cuda.get_device_properties = lambda *_, **__: facts
        torch.cuda.get_device_capability = lambda *_, **__: (major, minor)
