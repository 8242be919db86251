"""Outputs and gradients against the float64 formula, for the kernels and the decompositions."""

import contextlib
import dataclasses
import itertools

import pytest
import torch
from norms import (
    ADD_RMS,
    BATCH,
    BATCH_EVAL,
    CONSTANTS,
    GROUP,
    INSTANCE,
    LAYER,
    LAYER_2D,
    NORMS,
    RMS,
    Decomposed,
    assert_accurate,
    assert_matches_formula,
    channels_last,
    each,
    each_layout,
    each_type,
    run,
)

from normkernels import functional

SHAPE = (3, 6, 5, 37)
HALVES = [torch.bfloat16, torch.float16]
CENTERED = [LAYER, LAYER_2D, GROUP, INSTANCE, BATCH]


@pytest.fixture(autouse=True, params=["kernel", "decomposition"])
def _implementation(request):
    with Decomposed() if request.param == "decomposition" else contextlib.nullcontext():
        yield


def random(shape, device, dtype=torch.float32, mean=0.0, deviation=1.0):
    return (torch.randn(shape, dtype=torch.float64) * deviation + mean).to(device, dtype)


@each()
@each_type()
@each_layout
def test_ordinary_values(norm, dtype, layout, device):
    assert_matches_formula(norm, norm.arguments(layout(random(SHAPE, device, dtype, mean=0.5))))


@each()
@each_type(HALVES)
@each_layout
def test_half_input_with_float32_parameters(norm, dtype, layout, device):
    tensors = norm.arguments(layout(random(SHAPE, device, dtype)), torch.float32)
    assert assert_matches_formula(norm, tensors)["weight"].dtype == torch.float32


@each()
@each_layout
@pytest.mark.parametrize("shape", [(5, 3, 1031), (2, 67, 3, 3), (2, 4, 3, 5, 7), (9, 32, 17, 16)])
def test_odd_sizes_and_other_ranks(norm, layout, shape, device):
    assert_matches_formula(norm, norm.arguments(layout(random(shape, device))))


@each([norm for norm in NORMS if norm is not INSTANCE])
def test_matrix(norm, device):
    assert_matches_formula(norm, norm.arguments(random((33, 70), device)))


@each()
@each_layout
@pytest.mark.parametrize("shape", [(1, 6, 5, 7), (3, 1, 5, 7), (3, 6, 1, 7), (3, 6, 5, 1)])
def test_dimension_of_size_one(norm, layout, shape, device):
    # The gradient of a row of one value is a difference of terms as large as 1 / sqrt(eps).
    scale = 300 if norm.trailing and shape[-1] == 1 else 0
    assert_matches_formula(norm, norm.arguments(layout(random(shape, device))), scale=scale)


@each([LAYER, RMS, ADD_RMS])
def test_single_vector(norm, device):
    assert_matches_formula(norm, norm.arguments(random((19,), device)))


@each()
@pytest.mark.parametrize("shape", [(0, 6, 5, 7), (3, 6, 0, 7), (3, 6, 5, 0)])
def test_empty_input(norm, shape, device):
    ops = torch.ops.normkernels  # `functional` leaves most empty inputs to torch
    calls = {
        RMS: lambda x, *rest: ops.rms_norm(x, x.shape[-1:], *rest),
        GROUP: lambda x, *rest: ops.group_norm(x, 2, *rest),
        INSTANCE: ops.instance_norm,
        BATCH: lambda x, *rest: ops.batch_norm(x, None, None, *rest),
        BATCH_EVAL: ops.batch_norm,
    }
    norm = dataclasses.replace(norm, call=calls.get(norm, norm.call))
    results, _ = run(norm, norm.arguments(random(shape, device)))
    assert results["output"].shape[-4:] == results["input"].shape == shape
    assert not any(result.any() for result in results.values())


@each(CENTERED)
@each_layout
@pytest.mark.parametrize(
    ("dtype", "mean"), [(torch.float32, 1e3), (torch.float32, -1e5), (torch.float64, 1e12)]
)
def test_large_mean_with_small_deviation(norm, layout, dtype, mean, device):
    assert_matches_formula(norm, norm.arguments(layout(random(SHAPE, device, dtype, mean))))


@each_layout
def test_large_running_mean(layout, device):
    tensors = BATCH_EVAL.arguments(layout(random(SHAPE, device, mean=1e5)))
    tensors["mean"] += 1e5
    assert_matches_formula(BATCH_EVAL, tensors)


@each([*CENTERED, RMS])
@each_layout
@pytest.mark.parametrize(
    ("dtype", "size"),
    [(torch.float32, 1e30), (torch.bfloat16, 1e30), (torch.float16, 1e4)],
)
def test_squares_that_overflow(norm, layout, dtype, size, device):
    assert_matches_formula(norm, norm.arguments(layout(random(SHAPE, device, dtype, 0, size))))


@each([*CENTERED, RMS])
@each_layout
@each_type()
def test_values_up_to_the_largest_finite_one(norm, layout, dtype, device):
    largest = torch.finfo(dtype).max
    x = layout((torch.rand(SHAPE, dtype=torch.float64) * 1.5 - 0.5) * largest).to(device, dtype)
    _, *parameters = norm.arguments(x).values()
    # The formula would overflow float64 itself, but without eps it ignores the input's scale.
    exact = [x.double() / largest, *(parameter.double() for parameter in parameters)]
    assert_accurate(norm(x, *parameters), norm.formula(*exact, 0.0, dtype))


@each(CENTERED)
@each_layout
@pytest.mark.parametrize("value", [0.0, 1000.1, 1e30])
def test_constant_input_gives_the_bias(norm, layout, value, device):
    x, weight, bias = norm.arguments(layout(torch.full(SHAPE, value, device=device))).values()
    expected = norm.exact(torch.zeros_like(x).double(), weight.double(), bias.double())
    assert_accurate(norm(x, weight, bias), expected)


@each()
@each_layout
@pytest.mark.parametrize("position", [(0, 0, 0, 0), (1, 4, 2, 36)])
def test_nan_stays_in_its_row_or_channel(norm, layout, position, device):
    tensors = norm.arguments(layout(random(SHAPE, device)))
    tensors["input"][position] = torch.nan
    actual, grad = run(norm, tensors)
    expected, _ = run(norm.exact, {name: t.double() for name, t in tensors.items()}, grad)
    assert 0 < actual["output"].isnan().sum() <= actual["output"].numel() / 6
    for name in "output", "input":
        assert torch.equal(actual[name].isnan(), expected[name].isnan())
        assert_accurate(actual[name].nan_to_num(), expected[name].nan_to_num(), name)


@each([LAYER, RMS, GROUP, BATCH, BATCH_EVAL])
@each_layout
@pytest.mark.parametrize("spoiled", ["input", "gradient"])
def test_infinity_leaves_finite_what_the_formula_does(norm, layout, spoiled, device):
    tensors, grad = norm.arguments(layout(random(SHAPE, device))), torch.randn(SHAPE)
    (tensors["input"] if spoiled == "input" else grad)[1, 4, 2, 36] = torch.inf
    actual, _ = run(norm, tensors, grad)
    expected, _ = run(norm.exact, {name: t.double() for name, t in tensors.items()}, grad)
    assert not actual["weight"].isfinite().all()
    for name, values in expected.items():
        finite = values.isfinite()
        assert_accurate(actual[name][finite], values[finite], name)


def unaligned(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


def gapped(x):
    return torch.stack([x, x], dim=-1)[..., 0]


VIEWS = {
    "unaligned": unaligned,
    "unaligned_channels_last": lambda x: unaligned(x.movedim(1, -1)).movedim(-1, 1),
    "gapped": gapped,
    "sliced_channels_last": lambda x: channels_last(torch.cat([x, x], 1))[:, : x.shape[1]],
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "expanded": lambda x: x[:1].expand(x.shape),
}


@each()
@each_type([torch.float32, torch.bfloat16])
@pytest.mark.parametrize("view", VIEWS)
def test_views(norm, dtype, view, device):
    tensors = norm.arguments(VIEWS[view](random(SHAPE, device, dtype)))
    for name in norm.extras:
        tensors[name] = (unaligned if "unaligned" in view else gapped)(tensors[name])
    assert_matches_formula(norm, tensors)


@each()
@each_layout
def test_any_layout_of_the_output_gradient(norm, layout, device):
    tensors = norm.arguments(layout(random(SHAPE, device)))
    expected, grad = run(norm, tensors)
    for view in channels_last, gapped:
        torch.testing.assert_close(run(norm, tensors, view(grad))[0], expected)


def subsets(names):
    return [c for size in range(len(names) + 1) for c in itertools.combinations(names, size)]


@each()
@each_layout
def test_absent_parameters_and_every_output_mask(norm, layout, device):
    complete = norm.arguments(layout(random(SHAPE, device, torch.bfloat16)), torch.float32)
    for absent in subsets([name for name in ("weight", "bias") if name in complete]):
        tensors = complete | dict.fromkeys(absent)
        for wanted in subsets([name for name in tensors if name not in {*absent, *CONSTANTS}])[1:]:
            assert list(assert_matches_formula(norm, tensors, wanted)) == ["output", *wanted]


@each_type()
def test_default_eps_of_rms_norm_is_torchs(dtype, device):
    x = random((4, 32), device, dtype, deviation=1e-8 if dtype == torch.float64 else 3e-4)
    expected = torch.nn.functional.rms_norm(x, [32])
    torch.testing.assert_close(functional.rms_norm(x, [32]), expected)
    torch.testing.assert_close(functional.add_rms_norm(x, x * 0, [32])[0], expected)


@each()
@each_layout
@pytest.mark.parametrize("threads", [1, 3])
def test_results_repeat_exactly_for_a_thread_count(norm, layout, threads, device):
    tensors = norm.arguments(layout(random((6, 32, 24, 40), device)))
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert_matches_formula(norm, tensors)
        first, grad = run(norm, tensors)
        torch.testing.assert_close(run(norm, tensors, grad)[0], first, rtol=0, atol=0)
    finally:
        torch.set_num_threads(before)
