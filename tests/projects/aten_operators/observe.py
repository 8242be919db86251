"""Makes each call of calls.json with seeded arguments, and prints a line of JSON for each call.

Usage: observe.py SEED [TITLE...]
"""

import json
import os
import random
import resource
import signal
import sys
import warnings
import zlib

import torch

# isort: split
import calls

TRIES = 12
TEXTS = [
    "none",
    "mean",
    "sum",
    "trunc",
    "constant",
    "L",
    "fro",
    "linear",
    "reduced",
    "ij,ij",
    "same",
]
SHAPES = [(3, 3), (3, 3), (3,), (2, 3, 3), (2, 2, 3, 3), (1, 1, 3, 3, 3), ()]
DTYPES = [torch.float32] * 5 + [torch.float64, torch.int64, torch.bool, torch.cfloat]
INTEGER_NAMES = ("index", "indices", "target", "offsets", "lengths", "pivots", "repeats")


def tensor(chance, name, shape, dtype):
    if any(word in name for word in INTEGER_NAMES) and chance.random() < 0.8:
        return torch.randint(2, chance.choice([shape, (3,)]))
    if name in ("mask", "condition"):
        return torch.rand(shape) < 0.5
    made = (torch.rand(shape) * chance.choice([1, 4]) + (dtype == torch.int64)).to(dtype)
    made = made.transpose(0, -1) if chance.random() < 0.15 else made
    return made.requires_grad_((dtype == torch.float64 and name != "self") or dtype == torch.cfloat)


def sample(chance, arguments):
    shape, dtype, columns = chance.choice(SHAPES), chance.choice(DTYPES), []
    for kind, name, is_output in arguments:
        size = int(kind.partition("[")[2].partition("]")[0] or chance.randint(1, 2))
        tensors = [tensor(chance, name, shape, dtype) for _ in range(2 * kind.startswith("Tensor"))]
        if is_output:
            tensors = [torch.empty(0, dtype=tensors[0].dtype)]
        choices = [0, 1, 1, -1] if "dim" in name else [0, 1, 1, 1, 2, 3]
        integers = [chance.choice(choices) for _ in range(size)]
        integers = [chance.choice([4, 6, 6, 7])] if kind.startswith("ScalarType") else integers
        text = chance.choice(TEXTS if kind.startswith("str") else ["int", "real", "real", "bool"])
        text = "None" if kind.endswith("?") and chance.random() < 0.5 else text
        columns.append((tensors, integers, chance.choice([0.1, 0.5, 1.0, 2.5]), text))
    return [list(row) for row in zip(*columns, strict=True)] or [[], [], [], []]


def described(value, inputs):
    if value is None or value.is_nested or value.layout != torch.strided or value.is_quantized:
        return str(value)
    shares = [item is value or item._base is value or item is value._base for item in inputs]
    facts = (
        value.dtype,
        value.shape,
        value.stride(),
        value.grad_fn and value.grad_fn.name(),
        shares,
    )
    return str((facts, value.tolist()))


def outcome(which, seed, arguments):
    torch.manual_seed(zlib.crc32(seed.encode()))
    columns = sample(random.Random(seed), arguments)
    inputs = [item for tensors in columns[0] for item in tensors]
    try:
        results = calls.call(which, *columns)
    except Exception as error:
        return f"{type(error).__name__}: {error}".partition("\nException raised from")[0]
    text = " ".join(described(item, inputs) for item in (*results, *inputs))
    leaves = [item for item in inputs if item.requires_grad and item.is_leaf]
    try:
        gradients = torch.autograd.grad(results[0].abs().sum(), leaves, allow_unused=True)
        text += " ".join(described(item, []) for item in gradients)
    except Exception:  # there is no derivative
        pass
    return f"ok {zlib.crc32(text.encode())}"


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True, warn_only=True)  # new memory is then filled
    with open("calls.json") as file:
        listed = json.load(file)
    for which, (title, arguments) in enumerate(listed):
        if sys.argv[2:] and title not in sys.argv[2:]:
            continue
        # Some of torch's own kernels crash on arguments that make no sense.
        if (child := os.fork()) == 0:
            signal.alarm(60)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for attempt in range(TRIES):
                found = outcome(which, f"{sys.argv[1]} {title} {attempt}", arguments)
                print("\nFOUND", json.dumps([title, attempt, found]), flush=True)
            os._exit(0)
        os.waitpid(child, 0)


main()
