"""The operators under PyTorch's dispatcher: opcheck, vmap, autocast, modes and other devices."""

import itertools

import pytest
import torch
from norms import channels_last, each, each_layout, each_type
from samples import COMPOSITES, NATIVES, as_tuple, each_op, moved, sample, tensor_names
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import normkernels

DIFFERENTIABLE = {"input", "residual", "weight", "bias", "grad_output", "grad_sum"}


def describe(results):
    return [None if t is None else (t.shape, t.stride(), t.dtype) for t in as_tuple(results)]


def test_the_samples_cover_every_operator():
    names = torch._C._dispatch_get_all_op_names()
    declared = {name for name in names if name.startswith("normkernels::")}
    assert declared == {
        f"normkernels::{name}"
        for name in [*NATIVES, *COMPOSITES, "_normalize_rows", "_normalize_planes"]
    }


@each_op([*NATIVES, *COMPOSITES])
def test_opcheck(op, device):
    arguments = sample(op, device, layout=channels_last)
    for name in DIFFERENTIABLE.intersection(arguments):
        arguments[name].requires_grad_(arguments["input"].is_floating_point())
    assert set(torch.library.opcheck(op, tuple(arguments.values())).values()) == {"SUCCESS"}


@each_op(["group_norm", "instance_norm", "batch_norm"])
@each_layout
@pytest.mark.parametrize("shape", [(2, 4, 5), (2, 4, 5, 3), (2, 4, 5, 3, 2)])
def test_operators_keep_the_layout(op, layout, shape, device):
    x = layout(torch.randn(shape, device=device)).requires_grad_()
    output = op(**sample(op, device) | {"input": x})
    assert output.stride() == torch.autograd.grad(output.sum(), x)[0].stride() == x.stride()


def variants(arguments):
    """The arguments in every mode and with every output mask."""
    choices = {}
    if "output_mask" in arguments:
        choices["output_mask"] = itertools.product(
            [False, True], repeat=len(arguments["output_mask"])
        )
    if "training" in arguments:
        choices["training"] = [False, True]
    if "running_mean" in arguments:
        yield arguments | {"running_mean": None, "running_var": None}
    for values in itertools.product(*choices.values()):
        yield arguments | dict(zip(choices, values, strict=True))


@each_op(NATIVES)
@each_type([torch.float32, torch.float64, torch.bfloat16])
@each_layout
def test_decomposition_and_fake_kernel_agree_with_the_kernel(op, dtype, layout, device):
    decomposition = normkernels.decomposition_table()[op]
    for arguments in variants(sample(op, device, dtype, layout)):
        expected, actual = op(**arguments), decomposition(**arguments)
        torch.testing.assert_close(actual, expected)
        assert describe(actual) == describe(expected) == describe(op(**moved(arguments, "meta")))


@each_op([*NATIVES, *COMPOSITES])
@each_type([torch.float32, torch.bfloat16])
def test_vmap_over_any_arguments_equals_a_loop(op, dtype, device):
    members = [sample(op, device, dtype) for _ in range(3)]
    names = tensor_names(members[0])
    # Saved statistics are those of their input, so a backward operator maps them together.
    saved = {"input", "mean", "rstd"}.intersection(names) if "rstd" in names else set()
    for mapped in [names, *(saved if name in saved else [name] for name in names)]:

        def call(tensors):
            return as_tuple(op(**members[0] | tensors))

        stacked = {name: torch.stack([member[name] for member in members], -1) for name in mapped}
        loop = [call({name: member[name] for name in mapped}) for member in members]
        expected = tuple(torch.stack(results) for results in zip(*loop, strict=True))
        torch.testing.assert_close(torch.vmap(call, -1)(stacked), expected)


def test_vmap_checks_the_shape_of_one_sample():
    with pytest.raises(RuntimeError, match="normalized_shape"):
        torch.vmap(torch.ops.normkernels.layer_norm_forward, (0, *[None] * 4))(
            torch.ones(3, 4), [3, 4], None, None, 0.1
        )


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "normkernels":
            self.calls.append(func._opname)
        return func(*args, **kwargs or {})


@each_op(COMPOSITES)
def test_composites_reach_natives_through_the_dispatcher(op, device):
    arguments = sample(op, device)
    arguments["input"].requires_grad_()
    native = COMPOSITES[op._opname]
    with Recorder() as recorder:
        as_tuple(op(**arguments))[0].sum().backward()
    assert recorder.calls == [native, native.removeprefix("add_").replace("forward", "backward")]


@each()
def test_a_graph_traced_without_grad_has_a_gradient(norm):
    x, *rest = norm.arguments(torch.randn(2, 4, 3)).values()
    with torch.no_grad():
        traced = make_fx(lambda x: norm(x, *rest))(x)
    assert traced(x.requires_grad_()).requires_grad


@each()
def test_function_modes_see_the_operator(norm, device):
    seen = []

    class Watcher(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(getattr(func, "namespace", None))
            return func(*args, **kwargs or {})

    tensors = norm.arguments(torch.randn(2, 4, 3, device=device)).values()
    with Watcher():
        norm(*tensors)
    assert seen.count("normkernels") == 1


@each_op(NATIVES)
def test_a_device_without_kernels_gets_the_decomposition(op):
    arguments = sample(op, "cpu", layout=channels_last)
    kernel = torch.library.get_kernel(op, "XPU")
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.XPU)
    with Recorder() as recorder:
        actual = kernel.call_boxed(keys, *arguments.values())
    assert recorder.calls == []
    torch.testing.assert_close(actual, op(**arguments))


@each()
def test_meta_tensors(norm):
    tensors = norm.arguments(torch.empty(2, 4, 3, device="meta", requires_grad=True))
    norm(*tensors.values()).sum().backward()
    assert tensors["input"].grad.shape == (2, 4, 3)


MODULES = [
    lambda nn: nn.LayerNorm(8),
    lambda nn: nn.RMSNorm(8),
    lambda nn: nn.GroupNorm(2, 4),
    lambda nn: nn.BatchNorm1d(4),
    lambda nn: nn.InstanceNorm1d(4, affine=True),
]


@pytest.mark.filterwarnings("ignore:Mismatch dtype between input and weight")
@pytest.mark.parametrize("make", MODULES)
def test_autocast_gives_what_torch_gives(make, device):
    x, linear = torch.randn(3, 4, 8, device=device), torch.nn.Linear(8, 8, device=device)
    results = []
    for module in make(normkernels.nn).to(device), make(torch.nn).to(device):
        with torch.autocast(device, torch.bfloat16):
            output = module(linear(x))
        results.append((output, *torch.autograd.grad(output.square().sum(), module.weight)))
    torch.testing.assert_close(*results, rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "group_norm"])
def test_cuda_autocast_picks_torchs_type_even_without_a_gpu(name):
    with FakeTensorMode():
        x = torch.empty(2, 8, dtype=torch.float16, device="cuda")
        torch.set_autocast_enabled("cuda", True)
        try:
            ours, theirs = (
                getattr(functional, name)(x, 2 if name == "group_norm" else [8])
                for functional in (normkernels.functional, torch.nn.functional)
            )
        finally:
            torch.set_autocast_enabled("cuda", False)
    assert ours.dtype == theirs.dtype


@each_op(COMPOSITES)
def test_a_composite_has_its_equal_in_python(op):
    arguments = sample(op, "cpu")
    fallback = getattr(normkernels._fallbacks, op._opname)
    torch.testing.assert_close(fallback(*arguments.values()), op(**arguments), rtol=0, atol=0)
