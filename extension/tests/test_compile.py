import copy

import pytest
import torch
from norms import BATCH_EVAL, EPS, LAYER, each, run
from samples import OPS
from torch._dynamo.testing import CompileCounterWithBackend, EagerAndRecordGraphs
from torch._dynamo.utils import counters
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import normkernels
from normkernels import nn


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def network(device):
    layers = [
        nn.BatchNorm2d(4),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
        nn.LayerNorm(6),
        nn.RMSNorm(6),
    ]
    return torch.nn.Sequential(*layers).to(device)


def our_operators(graph):
    targets = [node.target for node in graph.nodes]
    return [t._opname for t in targets if getattr(t, "namespace", None) == "normkernels"]


@each()
def test_one_graph_serves_every_shape(norm, device):
    compiled = torch.compile(norm.call, backend="aot_eager", fullgraph=True, dynamic=True)
    for shape, stance in ((3, 4, 5, 7), "default"), ((5, 6, 9, 11), "fail_on_recompile"):
        tensors = norm.arguments(torch.randn(shape, device=device))
        expected, grad = run(norm, tensors)
        with torch.compiler.set_stance(stance):
            actual, _ = run(lambda *args: compiled(*args, EPS), tensors, grad)
        exact = {} if norm is BATCH_EVAL else {"rtol": 0, "atol": 0}  # that one is left to torch
        torch.testing.assert_close(actual, expected, **exact)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_compiled_training_matches_eager(backend, layout, device):
    eager = network(device)
    model = copy.deepcopy(eager)
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for batch, height, stance in (3, 5, "default"), (7, 9, "fail_on_recompile"):
        x = torch.randn(batch, 4, height, 6, device=device).contiguous(memory_format=layout)
        expected, grad = run(eager, {"input": x})
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(run(compiled, {"input": x}, grad)[0], expected)
    torch.testing.assert_close(model.state_dict(), eager.state_dict())


def test_compiled_evaluation_is_torchs_own_which_compilers_can_fold():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)).eval()
    backend = EagerAndRecordGraphs()
    torch.compile(model, backend=backend, fullgraph=True)(torch.randn(2, 3, 5, 5))
    assert torch.nn.functional.batch_norm in [node.target for node in backend.graphs[0].graph.nodes]


@pytest.mark.slow
def test_inductor_folds_evaluation_into_the_convolution():
    from torch._inductor import config  # which is slow to import

    folds = []
    for library in torch.nn, nn:
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), library.BatchNorm2d(4)).eval()
        counters.clear()
        with torch.no_grad(), config.patch(freezing=True, fx_graph_cache=False):
            torch.compile(model)(torch.randn(2, 3, 5, 5))
        folds.append(counters["inductor"]["binary_folding"])
    assert folds[0] == folds[1] > 0


@pytest.mark.filterwarnings("ignore:Mismatch dtype between input and")
def test_a_compiled_call_that_we_do_not_serve_goes_to_torch():
    layer, x = nn.RMSNorm(6).bfloat16(), torch.randn(3, 6)
    assert torch.equal(torch.compile(layer, backend="eager", fullgraph=True)(x), layer(x))


def test_composite_operator_compiles_with_dynamic_shapes(device):
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(
        lambda x: OPS.instance_norm(x), backend=backend, fullgraph=True, dynamic=True
    )
    for shape in (3, 4, 5), (6, 7, 8):
        x = torch.randn(shape, device=device)
        assert torch.equal(compiled(x), OPS.instance_norm(x))
    assert backend.frame_count == 1


def test_compiled_derivatives(device):
    x, weight, bias = LAYER.arguments(torch.randn(3, 5, device=device)).values()
    tangent = torch.randn_like(x)

    def layer(x):
        return normkernels.functional.layer_norm(x, [5], weight, bias)

    def derivatives(x):
        with forward_ad.dual_level():
            dual = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, tangent))).tangent
        per_sample = torch.vmap(torch.func.grad(lambda x: layer(x).sin().sum()))(x)
        return dual, per_sample, torch.func.jvp(layer, (x,), (tangent,))

    compiled = torch.compile(derivatives, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), derivatives(x))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_our_operators_and_can_decompose_them(training, strict, device):
    model = network(device).train(training)
    example, x = torch.randn(3, 4, 5, 6, device=device), torch.randn(7, 4, 9, 6, device=device)
    dynamic = ({0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(model, (example,), dynamic_shapes=dynamic, strict=strict)
    assert len(our_operators(program.graph)) == (5 if training else 3)
    torch.testing.assert_close(program.module()(x), model(x))

    if not strict:
        plain = program.run_decompositions(normkernels.decomposition_table())
        assert our_operators(plain.graph) == []
        torch.testing.assert_close(plain.module()(x), model(x))


@each()
def test_table_decomposes_a_traced_backward_pass(norm, device):
    tensors = norm.arguments(torch.randn(3, 4, 5, device=device))
    expected, grad = run(norm, tensors)

    def step(tensors, grad):
        return run(norm, tensors, grad)[0]

    assert len(our_operators(make_fx(step)(tensors, grad).graph)) == 2
    traced = make_fx(step, normkernels.decomposition_table())(tensors, grad)
    assert our_operators(traced.graph) == []
    torch.testing.assert_close(traced(tensors, grad), expected)
