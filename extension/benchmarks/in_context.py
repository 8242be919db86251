"""Times norms as models meet them: with the next operator, on strided input, and on NaN rows."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import timing
import torch
import torch.nn.functional as F
from torch import Tensor

MEGABYTES = (1, 4, 8, 12, 16, 64)
TYPES = (torch.float32, torch.bfloat16)


class Case(NamedTuple):
    name: str
    function: Callable[[Tensor], Any]
    make_input: Callable[[], Tensor]
    is_compiled: bool = False


def norm(name: str, width: int, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    weight, bias, mean, var = (torch.rand(width, dtype=dtype) + 0.5 for _ in range(4))
    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "layer_norm": lambda x: F.layer_norm(x, (width,), weight, bias),
        "rms_norm": lambda x: F.rms_norm(x, (width,), weight),
        "group_norm": lambda x: F.group_norm(x, 32, weight, bias),
        "instance_norm": lambda x: F.instance_norm(x, weight=weight, bias=bias),
        "batch_norm_train": lambda x: F.batch_norm(x, None, None, weight, bias, True),
        "batch_norm_eval": lambda x: F.batch_norm(x, mean, var, weight, bias),
    }
    return functions[name]


def stored(shape: tuple[int, ...], order: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.randn(shape, dtype=dtype).permute(order)


def with_consumer() -> Iterator[Case]:
    """An in-place ReLU does so little else that it shows most where the output was left."""

    def pair(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return function(x).relu_()

    names = "layer_norm", "rms_norm", "group_norm", "instance_norm"
    for name, dtype, size in itertools.product(
        (*names, "batch_norm_train", "batch_norm_eval"), TYPES, MEGABYTES
    ):
        count = (size << 20) // dtype.itemsize
        inputs: dict[str, Any] = {"": ((count // 128**2, 1, 128, 128), (0, 1, 2, 3))}
        if name not in names[:2]:
            inputs = {
                "": ((2, 128, 32, count >> 13), (0, 1, 2, 3)),
                " NHWC": ((2, 32, count >> 13, 128), (0, 3, 1, 2)),
            }
        for layout, (shape, order) in inputs.items():
            function = partial(pair, norm(name, 128, dtype))
            title = f"consumer/{name}/{size} MB{layout}/{str(dtype)[6:]}"
            yield Case(title, function, partial(stored, shape, order, dtype))


def strided() -> Iterator[Case]:
    for (name, shape, order, axis), dtype in itertools.product(
        [
            ("layer_norm", (8, 96, 56, 56), (0, 2, 3, 1), -1),  # ConvNeXt
            ("layer_norm", (8, 384, 14, 14), (0, 2, 3, 1), -1),
            ("rms_norm", (1, 512, 32, 128), (0, 2, 1, 3), -1),  # attention heads
            ("rms_norm", (4, 256, 12, 64), (0, 2, 1, 3), -1),
            ("instance_norm", (2, 32, 32, 32, 32), (0, 4, 1, 2, 3), 1),  # a 3-D U-Net
            ("instance_norm", (1, 16, 16, 16, 128), (0, 4, 1, 2, 3), 1),
        ],
        TYPES,
    ):
        sizes = [shape[dim] for dim in order]
        title = f"strided/{name}/{'x'.join(map(str, sizes))}/{str(dtype)[6:]}"
        make_input = partial(stored, shape, order, dtype)
        yield Case(title, norm(name, sizes[axis], dtype), make_input, is_compiled=True)


def non_finite() -> Iterator[Case]:
    def spoiled(value: float, dtype: torch.dtype, backward: bool) -> Tensor:
        x = torch.randn(4, 128, 8, 128, dtype=dtype)
        x[2:, :, :, -1] = value
        return x.requires_grad_(backward)

    def both_passes(function: Callable[[Tensor], Tensor], x: Tensor) -> Any:
        return torch.autograd.grad(function(x), x, x.detach())

    for name, value, dtype, backward in itertools.product(
        ("layer_norm", "rms_norm", "group_norm", "batch_norm_train"),
        (torch.nan, torch.inf),
        TYPES,
        (False, True),
    ):
        function = norm(name, 128, dtype)
        title = f"non-finite/{name}/{value}{' with backward' * backward}/{str(dtype)[6:]}"
        timed = partial(both_passes, function) if backward else function
        yield Case(title, timed, partial(spoiled, value, dtype, backward))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="only cases whose name has all these parts")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    cases = [*with_consumer(), *strided(), *non_finite()]
    chosen = [case for case in cases if all(part in case.name for part in arguments.filters)]
    if not chosen:
        parser.error(f"no case matches; names look like {cases[0].name}")
    timing.keep_freed_memory()
    torch.set_num_threads(arguments.threads)
    print("case,threads,ours_us,speedup_over_aten,speedup_over_compile,disturbed")
    for case in chosen:
        x = case.make_input()
        calls: dict[str, timing.Contender] = {"aten": partial(case.function, x)}
        calls["ours"] = timing.Enabled(partial(case.function, x))
        if case.is_compiled and not arguments.no_compile:
            torch.compiler.reset()
            calls["compile"] = partial(torch.compile(case.function, dynamic=False), x)
        race = timing.race(calls)
        ours = race.seconds["ours"]
        rivals = [
            f"{race.seconds[r] / ours:.2f}" if r in calls else "" for r in ("aten", "compile")
        ]
        row = case.name, arguments.threads, f"{ours * 1e6:.1f}", *rivals, int(race.disturbed)
        print(*row, sep=",", flush=True)


if __name__ == "__main__":
    main()
