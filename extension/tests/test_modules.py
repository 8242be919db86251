import inspect
import pickle

import pytest
import torch
from norms import run

import normkernels
from normkernels import functional, nn

TRACKED = {"affine": True, "track_running_stats": True}
MODULES = [
    ("LayerNorm", ([3, 5],), {}, (2, 4, 3, 5)),
    ("LayerNorm", (5,), {"bias": False, "eps": 0.1}, (2, 5)),
    ("LayerNorm", (5,), {"elementwise_affine": False}, (2, 5)),
    ("RMSNorm", (5,), {}, (2, 5)),
    ("RMSNorm", (5,), {"eps": 0.1, "elementwise_affine": False}, (2, 5)),
    ("GroupNorm", (2, 4), {"eps": 0.1}, (2, 4, 3)),
    ("GroupNorm", (4, 4), {"affine": False}, (2, 4, 3)),
    ("BatchNorm1d", (4,), {}, (6, 4)),
    ("BatchNorm1d", (4,), {"momentum": None, "eps": 0.1}, (2, 4, 3)),
    ("BatchNorm2d", (4,), {"affine": False, "momentum": 0.3}, (2, 4, 3, 5)),
    ("BatchNorm2d", (4,), {"track_running_stats": False}, (2, 4, 3, 5)),
    ("BatchNorm3d", (4,), {}, (2, 4, 3, 5, 2)),
    ("InstanceNorm1d", (4,), {"eps": 0.1}, (4, 7)),
    ("InstanceNorm2d", (4,), TRACKED, (2, 4, 3, 5)),
    ("InstanceNorm3d", (4,), TRACKED | {"momentum": 0.3}, (4, 3, 5, 2)),
]


@pytest.mark.parametrize(("name", "args", "options", "shape"), MODULES)
def test_module_behaves_like_torchs(name, args, options, shape, device):
    theirs = getattr(torch.nn, name)(*args, **options, device=device, dtype=torch.float64)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours = getattr(nn, name)(*args, **options, device=device, dtype=torch.float64)
    ours.load_state_dict(theirs.state_dict())

    for training in True, True, False:
        x = torch.randn(shape, dtype=torch.float64, device=device)
        expected, grad = run(theirs.train(training), {"input": x})
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            actual, _ = run(ours.train(training), {"input": x}, grad)
        assert any(event.name.startswith("normkernels::") for event in profile.events())
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_frozen_statistics_are_not_updated():
    module = nn.BatchNorm1d(4)
    module.track_running_stats = False
    module(torch.randn(6, 4))
    assert not module.running_mean.any()
    assert module.num_batches_tracked == 0


@pytest.mark.parametrize("module", [nn.BatchNorm2d(4), nn.InstanceNorm3d(4)], ids=str)
def test_rank_is_checked(module):
    with pytest.raises(ValueError, match="expected 4D"):
        module(torch.randn(2, 4, 3))


@pytest.mark.parametrize("name", ["layer", "rms", "batch", "group", "instance"])
def test_functions_have_torchs_signatures(name):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (getattr(m, f"{name}_norm") for m in (functional, torch.nn.functional))
    )
    assert ours == theirs


def test_convert_leaves_torchs_layers_alone():
    """Tools find them by their exact class, to fold or quantize them, or to refuse a model."""
    model = torch.nn.Sequential(*(getattr(torch.nn, n)(*a, **k) for n, a, k, _ in MODULES))
    classes, reports = [type(module) for module in model], []
    assert normkernels.convert(model, report=reports.append) is model
    assert [type(module) for module in model] == classes
    assert ["use enable()" in report.reason for report in reports] == [True] * len(model)


def test_revert_gives_torchs_classes():
    model = torch.nn.Sequential(*(getattr(nn, n)(*a, **k) for n, a, k, _ in MODULES))
    assert normkernels.revert(model) is model
    assert [type(module) for module in model] == [getattr(torch.nn, n) for n, *_ in MODULES]


def test_a_module_pickles():
    assert type(pickle.loads(pickle.dumps(nn.LayerNorm(4)))) is nn.LayerNorm
