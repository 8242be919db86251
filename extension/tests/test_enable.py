"""torch's own operators on our kernels. test_drop_in.py compares them with ATen's call by call."""

import contextlib
import copy
import dataclasses
import re

import pytest
import torch
import torch.nn.functional as F
from norms import (
    BATCH,
    BATCH_EVAL,
    GROUP,
    INSTANCE,
    LAYER,
    RMS,
    assert_accurate,
    assert_matches_formula,
    each,
    each_layout,
    each_type,
    groups,
    operators_called,
    run,
)
from torch import nn
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacrev, jvp, vmap
from torch.utils._python_dispatch import TorchDispatchMode

import normkernels

aten = torch.ops.aten
SHAPE = (3, 6, 5, 37)
TORCHS = [
    dataclasses.replace(norm, call=call)
    for norm, call in [
        (LAYER, lambda x, w, b, eps: F.layer_norm(x, x.shape[-1:], w, b, eps)),
        (RMS, lambda x, w, eps: F.rms_norm(x, x.shape[-1:], w, eps)),
        (GROUP, lambda x, w, b, eps: F.group_norm(x, groups(x), w, b, eps)),
        (INSTANCE, lambda x, w, b, eps: F.instance_norm(x, weight=w, bias=b, eps=eps)),
        (BATCH, lambda x, w, b, eps: F.batch_norm(x, None, None, w, b, True, eps=eps)),
        (BATCH_EVAL, lambda x, m, v, w, b, eps: F.batch_norm(x, m, v, w, b, eps=eps)),
    ]
]


def handed_back(names):
    return [name for name in names if name.startswith("normkernels_original::")]


@each(TORCHS)
@each_layout
@each_type([torch.float32, torch.float64])
def test_accuracy_is_ours(norm, layout, dtype, device):
    x = layout(torch.randn(SHAPE, dtype=dtype, device=device))
    is_cudnns = device == "cuda" and norm.name not in ("layer", "rms", "group")
    mean = 0 if is_cudnns or norm.name == "batch_eval" else 1e5
    with normkernels.enable(cuda=device == "cuda"):
        assert_matches_formula(norm, norm.arguments(x + mean))


@each(TORCHS)
@each_layout
@pytest.mark.parametrize(
    ("size", "grad", "gain"), [(1e-8, 1e25, 1), (1e-8, 1e-25, 1e34), (1e8, 1e25, 1e-36)]
)
def test_gradients_whose_factors_leave_float32(norm, layout, size, grad, gain):
    tensors = norm.arguments(layout(torch.randn(SHAPE) * size))
    tensors["weight"] = (tensors["weight"].abs() + 0.5) * gain
    if "var" in tensors:
        tensors |= {"var": tensors["var"] * size**2, "mean": tensors["mean"] * size}
    direction, exact = torch.randn(SHAPE) * grad, {n: t.double() for n, t in tensors.items()}
    expected, _ = run(lambda *args: norm.formula(*args, 1e-30, torch.float64), exact, direction)
    with normkernels.enable():
        actual, _ = run(lambda *args: norm.call(*args, 1e-30), tensors, direction)
    assert_accurate(actual["input"], expected["input"])


@each(TORCHS)
@each_type([torch.bfloat16, torch.float16])
def test_16_bit_outputs_are_accurate(norm, dtype):
    tensors = norm.arguments((torch.randn(SHAPE) + 30).to(dtype)).values()
    with normkernels.enable():
        assert_accurate(norm(*tensors), norm.exact(*(tensor.double() for tensor in tensors)))


class Results(TorchDispatchMode):
    """Calls each replaced operator with and without `enable()`, and keeps both results."""

    def __init__(self, device):
        super().__init__()
        self.cuda, self.pairs = device == "cuda", []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        results = func(*args, **kwargs or {})
        if re.fullmatch(r"native_\w+_norm(_backward)?", func._opname):
            with normkernels.enable(cuda=self.cuda), operators_called() as names:
                self.pairs.append((func(*args), results))
            assert handed_back(names) == []
        return results


@each([norm for norm in TORCHS if norm.name != "rms"])
@each_type()
@each_layout
@pytest.mark.parametrize("wide", [False, True], ids=["same", "float32 parameters"])
def test_statistics_and_gradients_have_atens_form(norm, dtype, layout, wide):
    x = layout(torch.randn(SHAPE).to(dtype))
    with Results("cpu") as results:
        run(norm, norm.arguments(x, torch.float32 if wide and dtype.itemsize == 2 else None))
    assert len(results.pairs) == 2
    for ours, theirs in results.pairs:
        for actual, expected in zip(ours, theirs, strict=True):
            bound = 4 * float(expected.detach().abs().max()) if expected.numel() else 0
            bound *= max(torch.finfo(dtype).eps, 1e-5)
            torch.testing.assert_close(actual, expected, rtol=0, atol=bound, check_stride=True)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_rms_norm_is_ours_in_every_mode(mode):
    layer = nn.RMSNorm(4)
    with normkernels.enable(), mode():
        assert layer(torch.full((3, 4), 1e30)).all()


def test_rms_norm_has_a_tangent_of_its_own_type():
    x = torch.randn(3, 4, dtype=torch.bfloat16)
    tangents = []
    for switch in normkernels.enable, normkernels.disable:
        with switch(), forward_ad.dual_level():
            output = F.rms_norm(forward_ad.make_dual(x, x.flip(0)), [4])
            tangents.append(forward_ad.unpack_dual(output).tangent)
    torch.testing.assert_close(*tangents)


@each_type()
@pytest.mark.parametrize("shape", [(37,), (256, 37), (257, 37), (2, 1, 3, 37), (1,) * 7 + (37,)])
def test_few_rows_get_what_many_do(dtype, shape):
    x, weight, bias = LAYER.arguments(torch.randn(shape).to(dtype)).values()
    gapped = torch.stack([x, x], -1)[..., 0]  # which takes the general way
    with normkernels.enable():
        for parameters in (weight, bias), (weight, None), (None, bias), (None, None):
            results = [aten.native_layer_norm(t, [37], *parameters, 0.1) for t in (x, gapped)]
            torch.testing.assert_close(*results, rtol=0, atol=0, check_stride=True)


@each(TORCHS)
@pytest.mark.parametrize("first", [normkernels.enable, normkernels.disable])
def test_backward_may_come_after_a_switch(norm, first):
    x, *rest = norm.arguments(torch.randn(SHAPE, requires_grad=True)).values()
    leaves = x, rest[-1].requires_grad_()
    expected = torch.autograd.grad(norm(x, *rest).sin().sum(), leaves)
    with first():
        loss = norm(x, *rest).sin().sum()
    with normkernels.enable() if first is normkernels.disable else contextlib.nullcontext():
        torch.testing.assert_close(
            torch.autograd.grad(loss, leaves), expected, rtol=1e-4, atol=1e-4
        )


@each(TORCHS)
@each_type([torch.float64, torch.bfloat16])
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_transforms_give_what_they_did(norm, dtype):
    x, *rest = norm.arguments(torch.randn(2, 4, 2, 3).to(dtype)).values()

    def layer(x):
        return norm(x, *rest)

    def loss(x):
        return layer(x).sin().sum()

    def derivatives():
        with torch.no_grad():
            jacobian = jacrev(layer)(x)
        batched = torch.autograd.functional.jacobian(layer, x, vectorize=True)
        per_sample = vmap(grad(loss))(torch.stack([x, x.flip(0)]))
        second = hessian(loss)(x) if dtype == torch.float64 else None
        return jacobian, batched, per_sample, jvp(layer, (x,), (x.flip(1),)), second

    expected = derivatives()
    with normkernels.enable():
        bounds = {} if dtype == torch.float64 else {"rtol": 0.05, "atol": 0.2}
        torch.testing.assert_close(derivatives(), expected, **bounds)


def test_the_encoders_fast_path_gains():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    nn.init.constant_(layer.self_attn.out_proj.bias, 1e30)
    layer.self_attn.out_proj.bias.data[::2] *= -1
    x = torch.randn(2, 3, 8)
    with torch.no_grad():
        assert not layer(x).abs().min() > 0
        with normkernels.enable(), operators_called() as names:
            assert layer(x).abs().min() > 0
    assert "aten::_transformer_encoder_layer_fwd" in names


def network():
    layers = [nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.LayerNorm(6)]
    return nn.Sequential(nn.Conv2d(4, 4, 1), *layers, nn.RMSNorm(6))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiled_models_give_what_they_did(backend):
    model, x = network(), torch.randn(3, 4, 5, 6)
    expected, direction = run(copy.deepcopy(model), {"input": x})
    torch.compiler.reset()
    with normkernels.enable():
        compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
        actual, _ = run(compiled, {"input": x}, direction)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_compiling_again_after_disable():
    layer, x = nn.RMSNorm(6), torch.randn(3, 6)
    expected, direction = run(layer, {"input": x})
    for switch in normkernels.enable, normkernels.disable:
        torch.compiler.reset()
        with switch():
            actual, _ = run(torch.compile(layer, backend="aot_eager"), {"input": x}, direction)
        torch.testing.assert_close(actual, expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_what_is_exported_does_not_change():
    model, x = network().eval(), torch.randn(3, 4, 5, 6)

    def graphs():
        program = torch.export.export(model, (x,))
        return program.graph_module.code, program.run_decompositions().graph_module.code

    expected = graphs()
    with normkernels.enable():
        assert graphs() == expected


def test_modes_see_the_operators_that_they_did():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen[-1].append(func)
            return func(*args, **kwargs or {})

    seen = []
    for switch in normkernels.enable, normkernels.disable:
        seen.append([])
        with switch(), Recorder():
            network()(torch.randn(3, 4, 5, 6)).sum().backward()
            F.rms_norm(torch.ones(4, device="meta"), [4])
    assert seen[0] == seen[1]


def test_nested_tensors_work():
    pieces = [torch.randn(2, 8), torch.randn(3, 8)]
    x = torch.nested.nested_tensor(pieces, layout=torch.jagged, requires_grad=True)
    for function in F.layer_norm, F.rms_norm:
        results = []
        for switch in normkernels.enable, normkernels.disable:
            with switch():
                output = function(x, [8]).values()
                results.append((output, torch.autograd.grad(output.sin().sum(), x)[0].values()))
        torch.testing.assert_close(*results)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_frame_that_the_compiler_gave_up_on_uses_our_kernels():
    def layers(x):
        for _ in range(2):
            torch._dynamo.graph_break()
            x = F.rms_norm(x * 1e30, [4])
        return x

    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(layers, backend=lambda graph, _: graphs.append(graph) or graph)
    with normkernels.enable():
        assert compiled(torch.ones(3, 4, requires_grad=True)).all()
    assert graphs == []
