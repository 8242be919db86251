"""Figures that sum up several cells, beyond those of the table by operator and type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from cells import SHAPES, TOKENS, Cell


@dataclass(frozen=True)
class Summary:
    name: str
    covers: Callable[[Cell], bool]
    combine: Callable[[Sequence[float]], float] = geometric_mean
    rival: str = "aten"


def _mean(operator: str, *, backward: bool = False) -> Summary:
    def covers(cell: Cell) -> bool:
        return cell.operator == operator and cell.backward == backward and cell.is_large

    passes = "forward + backward" if backward else "forward"
    return Summary(f"{operator} {passes}: mean over ATen", covers)


def _is_row_forward(cell: Cell, shape: tuple[int, ...], *operators: str) -> bool:
    return cell.operator in operators and cell.shape == shape and not cell.backward


SUMMARIES = [
    *map(_mean, ("batch_norm_train", "group_norm", "instance_norm")),
    *(_mean(operator, backward=True) for operator in SHAPES),
    Summary(
        "layer_norm and rms_norm forward at 8192x4096: worst cell over a copy",
        lambda cell: _is_row_forward(cell, TOKENS[-1], "layer_norm", "rms_norm"),
        min,
        "copy",
    ),
]
