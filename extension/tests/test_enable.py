"""torch's own operators on our kernels. test_drop_in.py compares them with ATen's call by call."""

import contextlib
import copy
import dataclasses
import gc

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
FORWARD = ["native_layer_norm", "_fused_rms_norm", "native_group_norm", "native_batch_norm"]
REPLACED = [*FORWARD, *(f"{name}_backward" for name in FORWARD)]


@pytest.fixture(autouse=True)
def _disabled_afterwards():
    with normkernels.disable():
        yield


def is_ours():
    """ATen's squares overflow on this row."""
    return bool(F.rms_norm(torch.full((4,), 1e30), [4]).all())


def handed_back(names):
    return [name for name in names if name.startswith("normkernels_original::")]


def test_it_is_a_switch_and_a_context_manager():
    normkernels.enable()
    gc.collect()
    assert is_ours()
    with normkernels.enable():
        with normkernels.disable():
            assert not is_ours()
        assert is_ours()
    assert is_ours()
    normkernels.disable()
    with pytest.raises(KeyError), normkernels.enable():
        raise KeyError
    assert not is_ours()


def test_disable_restores_the_dispatcher():
    def tables():
        return [torch._C._dispatch_dump_table(f"aten::{name}") for name in REPLACED]

    before = tables()
    with normkernels.enable():
        assert all(now != then for now, then in zip(tables(), before, strict=True))
        assert not any(
            line.startswith("CUDA:") and "registration.cpp" in line
            for table in tables()
            for line in table.splitlines()
        )
    assert tables() == before


def test_cuda_needs_its_library():
    if "normkernels._C_cuda" in normkernels.build_info()["loaded"]:
        pytest.skip("this build has it")
    with pytest.raises(RuntimeError, match="fix: install CUDA builds"):
        normkernels.enable(cuda=True)
    assert not is_ours()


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
        if func._opname in REPLACED:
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


@each_type()
def test_rms_norm_saves_what_atens_does(dtype):
    x, weight = RMS.arguments(torch.randn(SHAPE).to(dtype)).values()
    expected = aten._fused_rms_norm(x, [37], weight, None)
    with normkernels.enable(), operators_called() as names:
        actual = aten._fused_rms_norm(x, [37], weight, None)
    assert "aten::pow" not in names
    torch.testing.assert_close(actual, expected, check_stride=True)


def test_rms_norm_that_is_handed_back_has_a_gradient():
    dtype = torch.float64
    x = torch.randn(1, 3, 1, 4, dtype=dtype).transpose(1, 2).requires_grad_()
    weight = torch.randn(4, dtype=dtype, requires_grad=True)
    with normkernels.enable(), operators_called() as names:
        assert torch.autograd.gradcheck(
            lambda x, w: aten._fused_rms_norm(x, [4], w, 0.1)[0], (x, weight), fast_mode=True
        )
    assert handed_back(names)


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
