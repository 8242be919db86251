"""What only a GPU shows: every kernel variant on a full device, streams, graphs and devices."""

import re
from pathlib import Path

import pytest
import test_every_kernel as small
import torch
from norms import (
    ADD_RMS,
    BATCH,
    BATCH_EVAL,
    GROUP,
    INSTANCE,
    LAYER,
    RMS,
    assert_matches_formula,
    each,
    each_layout,
    each_type,
    run,
)

import normkernels

pytestmark = pytest.mark.skipif(
    "normkernels._C_cuda" not in normkernels.build_info()["loaded"]
    or not torch.cuda.is_available(),
    reason="needs a CUDA build and a GPU",
)

SHAPE = (4, 16, 24, 40)
# From one thread for each row to rows that are read twice, in packs and element by element.
ROWS = [(70000, 8), (9000, 128), (2100, 1600), (300, 8200), (40, 32776), (500, 1031), (40, 8195)]
FEATURES = [(8, 48, 40, 41), (2, 4, 136, 128), (2, 6, 53, 53), (300, 272, 2), (64, 64, 32, 32)]


def each_shape(shapes):
    return pytest.mark.parametrize("shape", shapes, ids=str)


def assert_same(actual, expected):
    for name in expected:
        assert torch.equal(actual[name].cpu(), expected[name].cpu()), name


def test_the_small_inputs_reach_every_kernel():
    sources = (Path(__file__).parents[1] / "csrc" / "cuda").glob("*.cu")
    kernels = {name for file in sources for name in re.findall(r"\w+_kernel\b", file.read_text())}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        small.test_rows(LAYER, "cuda")
        for norm in GROUP, BATCH, BATCH_EVAL:
            small.test_features(norm, "cuda")
        small.test_bytes("cuda")
    launched = " ".join({event.name for event in profile.events()})
    assert kernels
    assert [name for name in kernels if name not in launched] == []


@pytest.mark.parametrize("way", [normkernels.functional, torch.nn.functional])
@each_layout
def test_group_norm_has_the_layout_of_torchs(way, layout):
    x = layout(torch.randn(SHAPE, device="cuda"))
    expected = torch.nn.functional.group_norm(x, 2)
    with normkernels.enable(cuda=True):
        torch.testing.assert_close(way.group_norm(x, 2), expected, check_stride=True)


@each([LAYER, RMS, ADD_RMS])
@each_type()
@each_shape(ROWS)
def test_row_variants(norm, dtype, shape):
    assert_matches_formula(norm, norm.arguments(torch.randn(shape).to("cuda", dtype)))


@each([GROUP, INSTANCE, BATCH, BATCH_EVAL])
@each_type()
@each_layout
@each_shape(FEATURES)
def test_feature_variants(norm, dtype, layout, shape):
    assert_matches_formula(norm, norm.arguments(layout(torch.randn(shape).to("cuda", dtype))))


@each()
@each_layout
def test_graph_capture(norm, layout):
    """Capture fails on a call that synchronizes, and misses a launch on another stream."""
    tensors = norm.arguments(layout(torch.randn(SHAPE, device="cuda")))
    _, grad = run(norm, tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured, _ = run(norm, tensors, grad)
    tensors["input"].normal_()
    graph.replay()
    assert_same(captured, run(norm, tensors, grad)[0])


@each()
def test_work_waits_for_the_current_stream(norm):
    tensors = norm.arguments(torch.randn(SHAPE, device="cuda"))
    expected, grad = run(norm, tensors)
    late = torch.zeros(SHAPE, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        late.copy_(tensors["input"])
        actual, _ = run(norm, tensors | {"input": late}, grad)
    torch.cuda.synchronize()
    assert_same(actual, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@each()
def test_device_other_than_the_current_one(norm):
    with torch.cuda.device(0):
        assert_matches_formula(norm, norm.arguments(torch.randn(SHAPE, device="cuda:1")))
        assert torch.cuda.current_device() == 0
