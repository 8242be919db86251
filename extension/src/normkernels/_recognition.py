"""Finds out whether a module is an RMS norm, by running a copy of it on made-up tensors.

Equal results alone would not prove that: the module might clamp huge values, or branch on a length.
So the copy may only call the few functions that an RMS norm is made of, none of which can do that.
"""

import contextlib
import copy
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ._form import Casts, Form, NotRecognized, compute
from ._snapshot import Snapshot

# Not float64, which most of these layers round to float32 on the way.
_TYPES = (torch.float32, torch.bfloat16, torch.float16)
_ALLOWED = {
    *("pow", "square", "mean", "sum", "norm", "linalg_vector_norm", "rms_norm"),
    *("add", "radd", "mul", "rmul", "div", "rdiv", "truediv", "rtruediv", "true_divide"),
    *("sqrt", "rsqrt", "reciprocal", "to", "float", "type", "type_as", "contiguous"),
    *("dtype", "device", "is_floating_point", "shape", "size"),
}
_REDUCTIONS = {"mean", "sum", "norm", "vector_norm", "rms_norm"}
_CONTAINERS = (dict, list, set)
_CHANGES = "it changes its input or its own state"
_DIFFERENT = "its results are not those of an RMS norm over the last dimension"


class _LastSize:
    """Stands for a shape, of which only the last size may be read."""

    def __init__(self, shape: torch.Size) -> None:
        self._shape = shape

    def __getitem__(self, index: Any) -> Any:
        if index not in (-1, slice(-1, None)):
            raise NotRecognized("it depends on the input's shape")
        return self._shape[index]


class _Watcher(TorchFunctionMode):
    """Refuses other functions before they run, and keeps the numbers that could be eps."""

    def __init__(self, numbers: set[float]) -> None:
        self._numbers = numbers

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        if name not in _ALLOWED:
            raise NotRecognized(f"it uses `{name}`, which is no part of an RMS norm")
        values = [*args, *(kwargs or {}).values()]
        if name in ("shape", "size"):
            shape = _LastSize(args[0].shape)
            return shape[values[1]] if values[1:] else shape
        if name in ("add", "radd", "rms_norm"):
            self._numbers.update(v for v in values if isinstance(v, float) and 0 < v < 1)
        return func(*args, **kwargs or {})


class _Probe:
    def __init__(self, module: torch.nn.Module, weight_name: str | None) -> None:
        self.module, self.weight_name = module, weight_name
        self.numbers: set[float] = set()
        self._generator = torch.Generator().manual_seed(0)

    def random(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, dtype=torch.float32)

    def run(self, x: Tensor, weight: Tensor | None, **attributes: Any) -> Tensor:
        """Calls a copy of the module, so no hook runs and its own weight may be anywhere."""
        twin = copy.copy(self.module)
        shared = {n: value for n, value in vars(twin).items() if isinstance(value, _CONTAINERS)}
        vars(twin).update({name: copy.copy(value) for name, value in shared.items()})
        vars(twin).update(attributes, **{self.weight_name: weight} if self.weight_name else {})
        state, tensors = dict(vars(twin)), [x] if weight is None else [x, weight]
        values = [tensor.clone() for tensor in tensors]
        try:
            with _Watcher(self.numbers):
                output = twin.forward(x)
        except NotRecognized:
            raise
        except Exception as error:
            raise NotRecognized(f"a call with one tensor raises {type(error).__name__}") from None
        if (
            vars(twin).keys() != state.keys()
            or any(value is not state[name] for name, value in vars(twin).items())
            or any(_ids(value) != _ids(state[name]) for name, value in shared.items())
            or not all(map(torch.equal, tensors, values))
        ):
            raise NotRecognized(_CHANGES)
        if not isinstance(output, Tensor) or output.shape != x.shape or output.dtype not in _TYPES:
            raise NotRecognized(_DIFFERENT)
        return output


def _ids(container: Any) -> list[int]:
    return sorted(map(id, container.values() if isinstance(container, dict) else container))


def _agree(actual: Tensor, expected: Tensor) -> bool:
    """Up to float32's rounding, which tips a few values over to the next 16-bit one.

    Another order of casts changes about a quarter of the values.
    """
    errors = (actual.float() - expected.float()).abs() / (expected.float().abs() + 1e-4)
    return bool((errors > 1e-5).float().mean() <= 0.01 and errors.max() <= 0.02)


def _find_casts(
    probe: _Probe, x: Tensor, weight: Tensor | None, offset: int, eps: float
) -> Casts | None:
    expected = probe.run(x, weight)
    if not _agree(probe.run(x, weight, training=not probe.module.training), expected):
        raise NotRecognized("it differs between training and evaluation")
    types = dict.fromkeys([torch.float32, x.dtype, x.dtype if weight is None else weight.dtype])
    for normalized, gain in itertools.product(types, reversed(types)):
        casts = Casts(normalized, gain, expected.dtype)
        if _agree(compute(x, weight, offset, eps, casts), expected):
            return casts
    return None


def _inputs(probe: _Probe, width: int, eps: float) -> Iterator[Tensor]:
    """Of several ranks, with a mean, and with rows for which eps counts and does not count."""
    sizes = torch.tensor([eps**0.5, 1, 300], dtype=torch.float32)[:, None]
    for batch in (max(2, 1024 // width),), (), (2, 2):
        yield (probe.random(*batch, 3, width) + 0.5) * sizes


def _has_same_gradients(
    probe: _Probe, x: Tensor, weight: Tensor | None, offset: int, eps: float, casts: Casts
) -> bool:
    leaves = [tensor.clone().requires_grad_() for tensor in (x, weight) if tensor is not None]
    x, weight = leaves[0], None if weight is None else leaves[1]
    direction, gradients = probe.random(*x.shape), []
    for output in probe.run(x, weight), compute(x, weight, offset, eps, casts):
        if not output.requires_grad:
            return False
        loss = (output * direction).sum()
        gradients.append(torch.autograd.grad(loss, leaves, materialize_grads=True))
    return all((a - b).norm() <= 1e-3 * b.norm() for a, b in zip(*gradients, strict=True))


@contextlib.contextmanager
def _autocast_everywhere() -> Iterator[None]:
    """Without a GPU, `torch.autocast("cuda")` would leave its switch off."""
    before = torch.is_autocast_enabled("cuda")
    torch.set_autocast_enabled("cuda", True)
    try:
        with torch.autocast("cpu"):
            yield
    finally:
        torch.set_autocast_enabled("cuda", before)


def _require_one_behaviour(probe: _Probe, x: Tensor, weight: Tensor | None) -> None:
    expected = probe.run(x, weight)
    modes: dict[str, contextlib.AbstractContextManager[None]] = {
        "autocast": _autocast_everywhere(),
        "inference mode": torch.inference_mode(),
    }
    for name, mode in modes.items():
        with mode:
            actual = probe.run(x, weight)
        if actual.dtype != expected.dtype or not _agree(actual, expected):
            raise NotRecognized(f"it differs under {name}")


def _eps_source(probe: _Probe, x: Tensor, weight: Tensor | None, eps: float) -> str | float:
    for name, value in vars(probe.module).items():
        if isinstance(value, float) and value == eps:
            probe.run(x, weight, **{name: eps / 3})
            if eps / 3 in probe.numbers:
                return name
    return eps


def _weight_of(module: torch.nn.Module) -> tuple[str | None, list[int]]:
    """The weight's name, and the widths to try."""
    if "forward" in vars(module):
        raise NotRecognized("its forward method has been replaced on the instance")
    if any(True for _ in itertools.chain(module.children(), module.buffers())):
        raise NotRecognized("it has submodules or buffers")
    parameters = list(module.named_parameters())
    if not parameters:
        return None, [64, 24]
    name, weight = parameters[0]
    if len(parameters) > 1 or torch.nn.parameter.is_lazy(weight) or weight.dim() != 1:
        raise NotRecognized("its parameters are not a single vector")
    if len(weight) < 2:
        raise NotRecognized("its weight is a single number")
    return name, [len(weight)]


def _require_fit_to_run(module: torch.nn.Module) -> None:
    """Judges by its code alone, since a run of any other layer might leave traces."""
    code = Snapshot(module, live=set())
    if code.stores:
        raise NotRecognized(_CHANGES)
    if not code.names & _REDUCTIONS:
        raise NotRecognized(_DIFFERENT)


def recognize(module: torch.nn.Module) -> Form:
    """What the module computes, or else raises NotRecognized."""
    name, widths = _weight_of(module)
    _require_fit_to_run(module)
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        torch.device("cpu"),
        warnings.catch_warnings(action="ignore"),
    ):
        probe = _Probe(module, name)
        weight = probe.random(widths[0]) if name else None
        transposed = probe.random(2, 3, widths[0]).transpose(0, 1)
        keeps_strides = not probe.run(transposed, weight).is_contiguous()
        for eps, offset in itertools.product(sorted(probe.numbers), (0, 1)):
            inputs = [x for width in widths for x in _inputs(probe, width, eps)]
            if all(found := [_find_casts(probe, x, weight, offset, eps) for x in inputs]):
                break
        else:
            raise NotRecognized(_DIFFERENT)
        assert found[0]
        if not _has_same_gradients(probe, inputs[0], weight, offset, eps, found[0]):
            raise NotRecognized("its gradients are not those of an RMS norm")
        _require_one_behaviour(probe, inputs[0], weight)
        table = _casts_by_type(probe, inputs[0], weight, offset, eps)
        return Form(name, offset, _eps_source(probe, inputs[0], weight, eps), keeps_strides, table)


def _casts_by_type(
    probe: _Probe, x: Tensor, weight: Tensor | None, offset: int, eps: float
) -> dict[tuple[torch.dtype, torch.dtype | None], Casts]:
    """Leaves out the types for which the module does something else, such as 16-bit arithmetic."""
    table = {}
    for data, gain in itertools.product(
        _TYPES, [None] if weight is None else map(weight.to, _TYPES)
    ):
        with contextlib.suppress(NotRecognized):
            if casts := _find_casts(probe, x.to(data), gain, offset, eps):
                table[data, None if gain is None else gain.dtype] = casts
    return table
