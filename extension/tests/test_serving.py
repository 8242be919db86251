import copy
import dataclasses
import importlib

import pytest
import torch

from normkernels import nn
from normkernels.serving import LayerStatistics

pytest.importorskip("google.protobuf", reason="the statistics message needs protobuf")
Message = importlib.import_module("normkernels.proto.statistics_pb2").LayerStatistics

MODULES = [
    nn.LayerNorm([3, 5], eps=0.1),
    nn.LayerNorm(5, elementwise_affine=False),
    nn.RMSNorm(5, dtype=torch.bfloat16),
    nn.GroupNorm(2, 4, dtype=torch.float64),
    torch.nn.BatchNorm2d(4),
    nn.InstanceNorm2d(4, track_running_stats=True),
]


def trained(module):
    module = copy.deepcopy(module).eval()
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 2)
    return module


@pytest.mark.parametrize("blank", MODULES, ids=lambda module: type(module).__name__)
def test_round_trip_is_exact(blank, device):
    source, target = trained(blank).to(device), copy.deepcopy(blank).to(device)
    target.eps = 7.0
    LayerStatistics.from_bytes(LayerStatistics.from_module(source).to_bytes()).load_into(target)
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)
    assert target.eps == source.eps


def test_version_1_stays_readable():
    stored = bytes.fromhex(
        "0801 1003 19000000000000e03f 220101 3208000000000000f03f 3a080000000000000040"
        "520b09000000000000d03f1005"
    )
    layer = LayerStatistics.from_bytes(stored)
    assert (layer.kind, layer.eps, layer.shape, layer.weight) == ("batch_norm", 0.5, (1,), None)
    assert (layer.mean.item(), layer.variance.item()) == (1, 2)
    assert (layer.input_quantization, layer.output_quantization) == ((0.25, -3), None)
    assert layer.to_bytes() == stored


@pytest.mark.parametrize("relu", [False, True])
def test_feeds_quantized_batch_norm(relu, device):
    module = trained(torch.nn.BatchNorm2d(4)).double()
    data = LayerStatistics.from_module(module, (0.05, 128), (0.1, 100)).to_bytes()
    x = torch.randint(0, 256, (2, 4, 3, 5), dtype=torch.uint8)
    actual = LayerStatistics.from_bytes(data).quantized_batch_norm(x.to(device), relu)
    expected = (module((x.double() - 128) * 0.05) / 0.1 + 100).clamp(100 if relu else 0, 255)
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=0.501)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format version 2"),
        ({"format_version": 0}, "format version 0"),
        ({"kind": 99}, "unknown kind"),
        ({"shape": []}, "impossible shape"),
        ({"shape": [-2, -1]}, "impossible shape"),
        ({"weight": [1.0]}, "weight has 1 values"),
        ({"eps": None}, "no eps"),
    ],
)
def test_inconsistent_message_is_refused(change, message):
    fields = {"format_version": 1, "kind": Message.LAYER_NORM, "eps": 0.1, "shape": [2]}
    with pytest.raises(ValueError, match=message):
        LayerStatistics.from_bytes(Message(**fields | change).SerializeToString())


def test_truncated_message_is_refused():
    with pytest.raises(ValueError, match="not a LayerStatistics message"):
        LayerStatistics.from_bytes(LayerStatistics.from_module(nn.LayerNorm(4)).to_bytes()[:-3])


@pytest.mark.parametrize(
    "module", [nn.LayerNorm(5), nn.RMSNorm(4), nn.LayerNorm(4, bias=False)], ids=str
)
def test_a_module_that_does_not_fit_is_left_unchanged(module):
    with pytest.raises(ValueError, match=r"does not fit|has a bias"):
        LayerStatistics.from_module(trained(nn.LayerNorm(4))).load_into(module)
    assert (module.weight == 1).all()


def test_what_is_missing_is_named():
    x = torch.zeros(2, 4, dtype=torch.int8)
    layer = LayerStatistics.from_module(nn.BatchNorm1d(4))
    with pytest.raises(ValueError, match="quantization"):
        layer.quantized_batch_norm(x)
    with pytest.raises(ValueError, match="no running statistics"):
        dataclasses.replace(layer, mean=None).quantized_batch_norm(x)
    with pytest.raises(TypeError, match="Linear is not a normalization module"):
        LayerStatistics.from_module(torch.nn.Linear(1, 1))
