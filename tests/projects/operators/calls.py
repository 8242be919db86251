"""Calls every operator and prints what came of it, as JSON."""

import ctypes
import json

import torch
from operators_demo import _ops
from operators_demo._opforge import build_info


class HeapInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 7),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def heap_growth_per_call(call, repeats=2000):
    heap_info = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if heap_info is None:
        return None
    heap_info.restype = HeapInfo
    call()
    before = heap_info().used
    for _ in range(repeats):
        call()
    return (heap_info().used - before) / repeats


def error_of(call):
    try:
        call()
    except RuntimeError as error:
        return str(error)
    return None


def everything_that_allocates():
    fresh = torch.ones(100)
    _ops.scale_twice(fresh)
    _ops.pick([fresh], [fresh, None])
    _ops.pair_swapped(fresh, fresh)
    # Refused after every other argument is unboxed. A returned string would be leaked by torch.
    error_of(lambda: _ops.describe(fresh, extra=[1], note="x", mask=[True]))


x = torch.tensor([1.0, 2.0])
filled = torch.zeros(2)
_ops.fill_(filled, default=3)
seen = {
    "scaled": [_ops.scale(x), _ops.scale(x, 0.5), _ops.scale_twice(x)],
    "filled": filled,
    "defaults": [_ops.describe(x), _ops.describe_from_cpp(x, True)],
    "values": [
        _ops.describe(
            x, 1, False, "é", [2, 3], [], [4, 5], mask=[False, True], extra=[9], note="note"
        ),
        _ops.describe_from_cpp(x, False),
    ],
    "enums": [
        _ops.echo(x, torch.half, torch.device("cuda:1"), format=torch.channels_last),
        _ops.echo(x, None, torch.device("cpu"), torch.sparse_coo),
    ],
    "picked": [_ops.pick([x, filled], [None, x]), _ops.pick([x], [filled])],
    "swapped": [_ops.pair_swapped(x, None), _ops.pair_swapped(x, filled)],
    "short mask": error_of(lambda: _ops.describe(x, mask=[True])),
    "nested error": error_of(lambda: _ops.scale_twice(x.double())),
    "keeps error text": torch.__version__ >= "2.13" or build_info()["abi"] == "aten",
    "leaked bytes": heap_growth_per_call(everything_that_allocates),
}
print(json.dumps(seen, default=torch.Tensor.tolist))
