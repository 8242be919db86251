"""The keys of `dispatch` in ops.yaml, and the generated file that registers each one's kernels."""

from opforge.toolchain import accelerators

CPU = "CPU"
COMPOSITE = "composite"


def for_gpus() -> list[str]:
    return [accelerator.dispatch_key for accelerator in accelerators.ALL]


def names() -> list[str]:
    return [CPU, *for_gpus(), COMPOSITE]


def source_file(backend: str) -> str:
    return f"register_{backend.lower()}.cpp"
