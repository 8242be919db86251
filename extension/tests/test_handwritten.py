"""`convert` on RMS norms that a model writes out itself, and on layers that only look like one."""

import copy
import itertools
import pickle

import pytest
import torch
import torch.nn.functional as F
from norms import operators_called, run
from torch.nn.utils import parametrize

from normkernels import convert, nn, revert

WIDTH = 48
TYPES = [torch.float32, torch.bfloat16, torch.float16]


class Layer(torch.nn.Module):
    """Its name says nothing about what it computes."""

    def __init__(self, formula, weighted=True):
        super().__init__()
        self.formula, self.tiny = formula, 1e-5
        self.gain = torch.nn.Parameter(torch.randn(WIDTH)) if weighted else None

    def forward(self, x, gate=None):
        return self.formula(self, x if gate is None else x * gate)


def unit(layer, x):
    return x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + layer.tiny)


def rounded_first(layer, x):
    return layer.gain * unit(layer, x).to(x.dtype)


def rounded_to_the_weight(layer, x):
    values = unit(layer, x)
    return layer.gain * (values.to(layer.gain.dtype) if layer.gain.dtype in TYPES[1:] else values)


RMS_NORMS = {
    "rounded first": rounded_first,
    "rounded to the weight": rounded_to_the_weight,
    "rounded last": lambda m, x: (unit(m, x) * m.gain).type_as(x),
    "one plus weight": lambda m, x: (unit(m, x) * (1.0 + m.gain.float())).type_as(x),
    "one plus narrow weight": lambda m, x: unit(m, x).type_as(x) * (m.gain + 1),
    "constant eps": lambda m, x: (
        m.gain * (x / ((x.float() ** 2).sum(-1, True) / x.shape[-1] + 1e-3).sqrt()).to(x.dtype)
    ),
    "torch's function": lambda m, x: F.rms_norm(x, (x.size(-1),), None, m.tiny) * m.gain,
    "no weight": lambda m, x: unit(m, x).type_as(x),
}


def remembers(layer, x):
    layer.last = x
    return rounded_first(layer, x)


def constant_scale(layer, x):
    with torch.set_grad_enabled(False):
        scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + layer.tiny)
    return x * scale * layer.gain


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, grad: grad * 2)


LOOKALIKES = {
    "`sub`": lambda m, x: rounded_first(m, x - x.mean(-1, keepdim=True)),
    "`clamp`": lambda m, x: rounded_first(m, x.clamp(-1e20, 1e20)),
    "`dropout`": lambda m, x: F.dropout(rounded_first(m, x), 1e-9, m.training),
    "`detach`": lambda m, x: m.gain.detach() * unit(m, x),
    "shape": lambda m, x: x if x.shape[0] > 1000 else rounded_first(m, x),
    "training": lambda m, x: rounded_first(m, x) * (1 if m.training else 2),
    "under autocast": lambda m, x: rounded_first(m, x).to(TYPES[torch.is_autocast_enabled("cpu")]),
    "autocast": lambda m, x: rounded_first(m, x) * (2 if torch.is_autocast_enabled() else 1),
    "inference": lambda m, x: rounded_first(m, x) * (1 if torch.is_grad_enabled() else 2),
    "own state": remembers,
    "its input": lambda m, x: rounded_first(m, x.mul_(2)),
    "gradients": lambda m, x: Doubled.apply(rounded_first(m, x)),
    "no part": constant_scale,
    "results are": lambda m, x: m.gain * x / (x.square().mean(-1, keepdim=True).sqrt() + m.tiny),
    "last dimension": lambda m, x: m.gain * x * (x.square().mean(1, True) + m.tiny).rsqrt(),
    "not those": lambda m, x: rounded_first(m, x) * 1.0001,
    "an RMS norm": unit,  # which ignores its weight
    "its results": lambda m, x: (rounded_first(m, x), x),
}


def converted_copy(layer):
    reports = []
    return convert(copy.deepcopy(layer), report=reports.append), reports


def uses_kernel(layer, *args, **kwargs):
    with operators_called() as names:
        layer(*args, **kwargs)
    return any(name.startswith("normkernels::") for name in names)


@pytest.mark.parametrize("name", RMS_NORMS)
def test_results_are_the_layers_own_in_every_type(name):
    theirs = Layer(RMS_NORMS[name], weighted=name != "no weight")
    ours, _ = converted_copy(theirs)
    for data, weight in itertools.product(TYPES, TYPES):
        x = torch.randn(5, 40, WIDTH).mul(3).to(data).transpose(0, 1)
        layers = [copy.deepcopy(layer).to(weight) for layer in (theirs, ours)]
        expected, grad = run(layers[0], {"input": x})
        actual, _ = run(layers[1], {"input": x}, grad)
        assert uses_kernel(layers[1], x)
        output = actual["output"]
        assert (output.dtype, output.stride()) == (expected["output"].dtype, layers[0](x).stride())
        # Another order of casts would change far more values than this.
        assert (~output.isclose(expected["output"], 1e-5, 1e-7)).float().mean() < 0.01
        bound = 1e-5 if data == weight == torch.float32 else 0.05
        torch.testing.assert_close(actual, expected, rtol=bound, atol=bound)


@pytest.mark.parametrize("reason", LOOKALIKES)
def test_lookalikes_are_skipped_with_the_reason(reason):
    class SomeNorm(Layer):
        pass

    layer = SomeNorm(LOOKALIKES[reason])
    state = torch.get_rng_state()
    layer, (report,) = converted_copy(layer)
    assert type(layer) is SomeNorm
    assert not report.converted
    assert reason in report.reason
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", RMS_NORMS)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_gives_what_training_does(name, mode):
    converted = convert(Layer(RMS_NORMS[name], weighted=name != "no weight"))
    for data, weight in itertools.product(TYPES, TYPES):
        layer, x = copy.deepcopy(converted).to(weight), torch.randn(2, 1, WIDTH).to(data)
        expected = layer(x)
        with mode():
            assert uses_kernel(layer, x)
            torch.testing.assert_close(layer(x), expected, rtol=0, atol=0, check_stride=True)


def test_other_calls_run_the_layers_own_code():
    theirs, x = Layer(rounded_first), torch.randn(3, WIDTH)
    ours, _ = converted_copy(theirs)
    for args in (x, x), (x.double(),), (x[:, :1],), (x.T.contiguous().T,):
        assert not uses_kernel(ours, *args)
        assert torch.equal(ours(*args), theirs(*args))


def test_16_bit_arithmetic_is_kept():
    layer = convert(Layer(lambda m, x: m.gain * x * (x.pow(2).mean(-1, True) + m.tiny).rsqrt()))
    x = torch.randn(3, WIDTH)
    assert uses_kernel(layer, x)
    assert not uses_kernel(layer.bfloat16(), x.bfloat16())


def test_it_follows_its_eps_and_trains_its_weight():
    theirs, x = Layer(rounded_first), torch.randn(3, WIDTH)
    layers = theirs, converted_copy(theirs)[0]
    for layer in layers:
        layer.tiny = 0.5
        layer(x).sin().sum().backward()
    torch.testing.assert_close(*(layer.gain.grad for layer in layers))


def test_it_converts_without_weights_and_runs_no_hook():
    with torch.device("meta"), torch.inference_mode(), torch.autocast("cpu"):
        layer = Layer(rounded_first)
        layer.register_forward_hook(lambda *_: pytest.fail("a hook ran"))
        assert type(convert(layer)) is not Layer


def test_report_and_revert():
    class Subclass(torch.nn.LayerNorm):
        pass

    layers = [Layer(rounded_first), torch.nn.RMSNorm(4), Subclass(4), torch.nn.LocalResponseNorm(2)]
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), Layer(lambda m, x: x * m.gain), *layers)
    before = [(type(module), set(vars(module))) for module in model]
    for _ in range(2):
        reports = []
        convert(model, report=reports.append)
        assert list(map(str, reports)) == [
            "2 (Layer): converted",
            "3 (RMSNorm): skipped, as it is a layer of torch.nn; use enable() for it",
            "4 (Subclass): skipped, as it is a layer of torch.nn; use enable() for it",
            "5 (LocalResponseNorm): skipped, as normkernels has no such layer",
        ]
    assert isinstance(model[2], Layer)
    assert [(type(module), set(vars(module))) for module in revert(model)] == before


class Scriptable(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(WIDTH))

    def forward(self, x):
        return self.weight * x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()


def test_a_new_layer_of_a_converted_class_works_and_converts():
    layer, x = type(convert(Scriptable()))(), torch.randn(3, WIDTH)
    assert torch.equal(layer(x), Scriptable.forward(layer, x))
    assert uses_kernel(convert(layer), x)
    assert type(revert(layer)) is Scriptable


@pytest.mark.parametrize(
    ("make", "reverted"), [(Scriptable, Scriptable), (lambda: nn.RMSNorm(WIDTH), torch.nn.RMSNorm)]
)
def test_revert_reaches_below_a_parametrization(make, reverted):
    layer = convert(make())
    parametrize.register_parametrization(layer, "weight", torch.nn.Softplus())
    assert not uses_kernel(revert(layer), torch.randn(3, WIDTH))
    assert type(parametrize.remove_parametrizations(layer, "weight")) is reverted


def test_it_pickles_as_converted():
    layer, x = convert(Scriptable()), torch.randn(3, WIDTH)
    loaded = pickle.loads(pickle.dumps(layer))
    assert uses_kernel(loaded, x)
    assert torch.equal(loaded(x), layer(x))
    assert type(revert(loaded)) is Scriptable


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("tool", ["compile", "export", "fx", "script", "trace"])
def test_tracers_get_the_layers_own_code(tool):
    if tool in ("script", "trace") and not hasattr(torch.jit, tool):
        pytest.skip("this torch has no TorchScript")
    theirs, x = torch.nn.Sequential(Scriptable()), torch.randn(3, WIDTH)
    ours = convert(copy.deepcopy(theirs))
    traced = {
        "compile": lambda: torch.compile(ours, backend="eager", fullgraph=True),
        "export": lambda: torch.export.export(ours, (x,)).module(),
        "fx": lambda: torch.fx.symbolic_trace(ours),
        "script": lambda: torch.jit.script(ours),
        "trace": lambda: torch.jit.trace(ours, x),
    }[tool]()
    assert not uses_kernel(traced, x)
    assert torch.equal(traced(x), theirs(x))
