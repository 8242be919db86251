"""The speeds that the CPU kernels aim for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from cells import SHAPES, TOKENS, Cell


@dataclass(frozen=True)
class Goal:
    name: str
    least: float
    covers: Callable[[Cell], bool]
    combine: Callable[[Sequence[float]], float] = geometric_mean
    rival: str = "aten"


def _mean(operator: str, least: float, *dtypes: str, backward: bool = False) -> Goal:
    def covers(cell: Cell) -> bool:
        chosen = cell.operator == operator and cell.backward == backward
        return chosen and cell.is_large and (not dtypes or cell.dtype in dtypes)

    passes = "forward + backward" if backward else "forward"
    return Goal(", ".join([f"{operator} {passes}", *dtypes]), least, covers)


def _is_row_forward(cell: Cell, shape: tuple[int, ...], *operators: str) -> bool:
    return cell.operator in operators and cell.shape == shape and not cell.backward


GOALS = [
    _mean("layer_norm", 1.6, "float32"),
    _mean("rms_norm", 2.5, "float32"),
    _mean("layer_norm", 3, "bfloat16", "float16"),
    _mean("rms_norm", 3, "bfloat16", "float16"),
    _mean("batch_norm_train", 2),
    _mean("group_norm", 1.4),
    _mean("instance_norm", 1.4),
    *(_mean(operator, 1.5, backward=True) for operator in SHAPES),
    Goal("the worst cell", 0.9, lambda cell: cell.is_large, min),
    Goal(
        "layer_norm and rms_norm forward at 8192x4096, over a copy: the worst cell",
        0.7,
        lambda cell: _is_row_forward(cell, TOKENS[-1], "layer_norm", "rms_norm"),
        min,
        "copy",
    ),
    Goal(
        "layer_norm forward at 1x768: the worst cell",
        1 / 2.5,
        lambda cell: _is_row_forward(cell, TOKENS[0], "layer_norm"),
        min,
    ),
]
