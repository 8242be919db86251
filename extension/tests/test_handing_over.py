"""`nn` and `functional` leave to torch what only torch's own operators can do."""

import copy
import io

import pytest
import torch
from norms import as_ours, operators_called

import normkernels
from normkernels import functional, nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SHAPE = (3, 4, 5, 6)
needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)


@pytest.fixture
def models():
    """The same layers as torch's classes and as ours."""
    theirs = torch.nn.Sequential(
        torch.nn.BatchNorm2d(4, momentum=None),
        torch.nn.BatchNorm2d(4, affine=False, track_running_stats=False),
        torch.nn.GroupNorm(2, 4),
        torch.nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
        torch.nn.LayerNorm([5, 6]),
        torch.nn.RMSNorm(6),
    )
    return theirs, as_ours(copy.deepcopy(theirs))


def assert_same_in_both_modes(ours, theirs):
    for training in True, False:
        x = torch.randn(SHAPE)
        actual, expected = (model.train(training)(x) for model in (ours, theirs))
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def reloaded(scripted):
    assert "normkernels::" not in str(scripted.inlined_graph)
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@needs_torchscript
def test_torchscript(models):
    theirs, ours = models
    assert_same_in_both_modes(reloaded(torch.jit.script(ours)), theirs)


@needs_torchscript
def test_scripted_add_rms_norm():
    arguments = torch.randn(3, 4), torch.randn(3, 4), [4]
    scripted = torch.jit.script(functional.add_rms_norm)
    torch.testing.assert_close(scripted(*arguments), functional.add_rms_norm(*arguments))


@needs_torchscript
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_tracing(models):
    theirs, ours = (model.eval() for model in models)
    x = torch.randn(2, *SHAPE[1:])
    assert torch.equal(reloaded(torch.jit.trace(ours, torch.randn(SHAPE)))(x), theirs(x))


@pytest.mark.parametrize("hooked", [False, True])
def test_fx_keeps_modes_buffers_and_hooks(models, hooked):
    theirs, ours = models
    for model in models if hooked else ():
        model[3].register_forward_hook(lambda module, args, output: output.square())
    assert_same_in_both_modes(torch.fx.symbolic_trace(ours), theirs)


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [True, pytest.param(False, marks=needs_torchscript)])
@pytest.mark.parametrize("way", ["nn", "enable"])
def test_onnx(models, dynamo, way, tmp_path):
    pytest.importorskip("onnxscript", reason="the exporter needs onnxscript")
    reference = pytest.importorskip("onnx.reference")
    # The older exporter has no rule for torch's own rms_norm.
    theirs, ours = (model[2 : None if dynamo else -1].eval() for model in models)
    x, path = torch.randn(SHAPE), str(tmp_path / "model.onnx")
    with normkernels.enable() if way == "enable" else normkernels.disable():
        model = theirs if way == "enable" else ours
        torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=dynamo, verbose=False)
    (output,) = reference.ReferenceEvaluator(path).run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(output), theirs(x), rtol=1e-4, atol=1e-4)


def test_a_subclass_sees_torchs_functions(models):
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen[-1].append(func)
            return super().__torch_function__(func, types, args, kwargs)

    for model in models:
        seen.append([])
        assert type(model(torch.randn(SHAPE).as_subclass(Watched))) is Watched
    assert seen[0] == seen[1]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided], ids=str)
def test_nested_tensors(layout):
    pieces = [torch.randn(2, 8), torch.randn(3, 8)]
    layer = nn.LayerNorm(8)
    output = layer(torch.nested.nested_tensor(pieces, layout=layout))
    torch.testing.assert_close(list(output.unbind()), [layer(piece) for piece in pieces])


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
@pytest.mark.parametrize("name", ["LayerNorm", "RMSNorm"])
@pytest.mark.parametrize("way", ["nn", "enable"])
def test_distributed_tensors(name, way):
    from torch.distributed import tensor
    from torch.testing._internal.distributed.fake_pg import FakeStore

    layer, x = getattr(torch.nn, name)(8), torch.randn(4, 8, requires_grad=True)
    expected = torch.autograd.grad(layer(x).sin().sum(), x)
    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        mesh = tensor.init_device_mesh("cpu", (1,))
        layer = tensor.distribute_module(layer, mesh)
        with normkernels.enable() if way == "enable" else normkernels.disable():
            layer = layer if way == "enable" else as_ours(layer)
            output = layer(tensor.DTensor.from_local(x, mesh, [tensor.Shard(0)])).to_local()
            torch.testing.assert_close(torch.autograd.grad(output.sin().sum(), x), expected)
    finally:
        torch.distributed.destroy_process_group()


def test_ordinary_calls_are_not_handed_over(models):
    for layout in torch.contiguous_format, torch.channels_last:
        for layer in models[1] if layout is torch.contiguous_format else models[1][:-1]:
            with operators_called() as names:
                layer(torch.randn(SHAPE).contiguous(memory_format=layout))
            assert any(name.startswith("normkernels::") for name in names), layer


def test_running_out_of_memory_keeps_torchs_words():
    with pytest.raises(RuntimeError, match="DefaultCPUAllocator: can't allocate"):
        functional.layer_norm(torch.ones(1).expand(2**50, 4), [4])
    with (
        normkernels.enable(),
        pytest.raises(RuntimeError, match="DefaultCPUAllocator: can't allocate"),
    ):
        torch.nn.functional.layer_norm(torch.ones(1).expand(2**50, 4), [4])


def mapped(layer, x):
    return torch.vmap(layer)(torch.stack([x, 2 * x]))


def differentiated(layer, x):
    return torch.func.grad(lambda x: layer(x).sin().sum())(x)


def functionalized(layer, x):
    return torch.func.functionalize(layer)(x)


@pytest.mark.parametrize("transform", [mapped, differentiated, functionalized])
def test_whatever_torch_func_does_with_torchs_layers_it_does_with_ours(models, transform):
    x, compared = torch.randn(SHAPE), 0
    for theirs, ours in zip(*models, strict=True):
        try:
            expected = transform(theirs, x)
        except RuntimeError:
            continue
        actual = transform(ours, x)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        assert actual.is_contiguous() or not expected.is_contiguous()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
        compared += 1
    assert compared >= 2


@pytest.mark.parametrize("layer", [nn.GroupNorm(2, 4), nn.LayerNorm(6), nn.RMSNorm(6)], ids=str)
def test_vmap_over_no_sample(layer):
    output = torch.vmap(layer)(torch.empty(0, *SHAPE))
    assert output.shape == (0, *SHAPE)
    assert not torch.autograd.grad(output.sum(), layer.weight)[0].any()


def test_rms_norm_trains_on_what_inference_mode_made():
    with torch.inference_mode():
        x = torch.randn(SHAPE)
    layers = torch.nn.RMSNorm(6), nn.RMSNorm(6)
    expected = torch.autograd.grad(layers[0](x).sum(), layers[0].weight)
    with normkernels.enable():
        for layer in layers:
            torch.testing.assert_close(torch.autograd.grad(layer(x).sum(), layer.weight), expected)
