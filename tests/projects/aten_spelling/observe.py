"""Calls everything in the built package, and prints what came of each call as JSON."""

import json
import os
import re
import resource
import tempfile
import warnings

import torch
from spelling import _C

ops = torch.ops.spelling


class Subclass(torch.Tensor):
    pass


def matrix(dtype=torch.float32):
    return torch.arange(6).reshape(2, 3).to(dtype)


SAMPLES = {
    **{str(t): lambda t=t: matrix(t) for t in (torch.float32, torch.float64, torch.half)},
    **{str(t): lambda t=t: matrix(t) for t in (torch.int64, torch.uint8, torch.bool, torch.cfloat)},
    "strided": lambda: torch.arange(24.0).reshape(4, 6)[1:, ::2].t(),
    "number": lambda: torch.tensor(2.5),
    "empty": lambda: torch.empty(0, 3),
    "channels last": lambda: torch.ones(2, 3, 2, 2).to(memory_format=torch.channels_last),
    "leaf": lambda: matrix().requires_grad_(),
    "meta": lambda: matrix().to("meta"),
    "subclass": lambda: matrix().as_subclass(Subclass),
}
ARGUMENTS = [
    *(0, -3, 2**31, 2**63, 2**70, True, 2.5, 1j, None, "é", b"b", [], [1, 2], (1, 2.5), [1.5]),
    *(torch.Size([2, 3]), torch.tensor(3), torch.tensor(1.5), [torch.ones(1)]),
    *(torch.tensor([3]), torch.ones(2, 2), {3}, {1: 2}.keys(), range(2)),
    *(torch.half, torch.device("cpu"), "cpu", torch.Generator().manual_seed(1), object),
]


def described(value, source=None):
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *(described(item, source) for item in value)]
    if not isinstance(value, torch.Tensor):
        return repr(value)
    facts = [type(value), value.dtype, value.device, value.shape, value.stride()]
    facts += [value.requires_grad, value.is_leaf, value is source]
    if source is not None:
        facts.append(value.untyped_storage()._cdata == source.untyped_storage()._cdata)
    return [*map(str, facts), None if value.is_meta else repr(value.tolist())]


def outcome(function, *arguments, **named):
    torch.manual_seed(0)
    source = arguments[0] if arguments and isinstance(arguments[0], torch.Tensor) else None
    try:
        return described([function(*arguments, **named), source], source)
    except Exception as error:
        # pybind11's list of the accepted types differs between its own releases.
        text = re.sub(r"(?s).*(incompatible function arguments).*", r"\1", str(error))
        text = re.sub(r"(?s)\[F\d+ .*?\] (.*)\n", r"\1", text)  # the time of day
        return [type(error).__name__, re.sub(r'"[^"]*/(\w+\.cpp)"', r'"\1"', text)]


def gradients(function, order=1):
    x, weight = matrix().requires_grad_(), matrix().requires_grad_()
    result = function(x, weight)
    for _ in range(order):
        found = torch.autograd.grad(result.sum(), [x, weight], create_graph=True, allow_unused=True)
        result = found[0]
    return found


def after_a_change():
    x = matrix().requires_grad_() + 0
    result = ops.scale(x, None, 2.0)
    x.add_(1)
    try:
        result.sum().backward()
    except RuntimeError as error:
        return "modified by an inplace operation" in str(error)


def under_a_default_device():
    with torch.device("meta"):
        return _C.sampled_random(torch.ones(1))


def scripted():
    with warnings.catch_warnings(action="ignore"):
        source = "def f(x: Tensor):\n  torch.ops.spelling.in_place(x, 2)\n  return x\n"
        return torch.jit.CompilationUnit(source.replace("torch.ops", "ops")).f(matrix())


def in_a_child(function, *arguments):
    """Its status, and what it writes to stderr, without times and torch's own files."""
    with tempfile.TemporaryFile("w+") as log:
        if not (child := os.fork()):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.dup2(log.fileno(), 2)
            os.write(2, repr(outcome(function, *arguments)).encode())
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        text = re.sub(r"\d{3,4} \d\d:\d\d:\d\d\.\d{9}", "", log.read())
    return status, re.sub(r"(?<=\[W) (?!logging)\S+\]| \(function .*", "", text)


def alerted(is_on, only_warns):
    torch.use_deterministic_algorithms(is_on, warn_only=only_warns)
    _C.alerts()


def observed():
    for arguments in ((-1, False), (0, False), (1, False), (2, True)):
        yield f"log{arguments}", in_a_child(ops.write_log, *arguments)
    for arguments in ((False, False), (True, False), (True, True)):
        yield f"alert{arguments}", in_a_child(alerted, *arguments)
    for name in dir(_C):
        function = getattr(_C, name)
        for title, sample in SAMPLES.items() if name.startswith("sampled_") else ():
            yield f"{name}({title})", outcome(function, sample())
        for place, argument in enumerate(ARGUMENTS) if name.startswith("takes_") else ():
            yield f"{name}({place}: {type(argument).__name__})", outcome(function, argument)
    for given, named in [
        ((1,), {}),
        ((), {"b": 1, "a": 2}),
        ((1, 2), {"a": 1}),
        ((), {}),
        ((1,), {"d": 1}),
    ]:
        yield f"named({given}, {named})", outcome(_C.named, *given, **named)
    yield "module", [_C.__doc__, _C.NUMBER, _C.inner.one(), _C.inner.__name__, _C.named.__module__]
    for name in ("scale", "in_place", "twice", "fill", "all_kinds", "add", "by_name", "fails"):
        yield f"schema of {name}", str(getattr(ops, name).default._schema)
    for title, sample in SAMPLES.items():
        yield f"scale({title})", outcome(ops.scale, sample(), None, 2.0)
        yield f"in_place({title})", outcome(ops.in_place, sample(), 2)
        yield f"twice({title})", outcome(lambda x: ops.twice(x)[0], sample())
        yield f"add({title})", [outcome(ops.add, sample()), outcome(ops.add, sample(), 1.5, z=2)]
    yield "tags", [*map(str, ops.twice.default.tags)]
    yield "fill", outcome(ops.fill, matrix(), value=2)
    yield "by_name", outcome(ops.by_name, {"a": matrix()})
    for optional in ((None, None), (torch.half, [1])):
        yield (
            f"all_kinds{optional}",
            outcome(ops.all_kinds, [matrix()], [1, 2], "é", True, *optional, "cpu"),
        )
    for kind in range(3):
        yield f"fails({kind})", outcome(ops.fails, kind)
    for order in (1, 2):
        yield f"gradients {order}", outcome(gradients, lambda x, w: ops.scale(x, w, 2.0), order)
    yield "without a weight", outcome(gradients, lambda x, _: ops.scale(x, None, 2.0))
    for count in range(4):
        yield (
            f"{count} gradients",
            outcome(gradients, lambda x, _, n=count: ops.in_place(x + 0, n)[0]),
        )
    for function in (after_a_change, under_a_default_device, scripted):
        yield function.__name__, outcome(function)


print(json.dumps(dict(observed()), indent=1))
