"""What trains with torch's RMS norm, or a hand-written one, trains on our kernels."""

import contextlib
import copy

import pytest
import torch
from norms import each_type
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import normkernels

WIDTH = 8


class Handwritten(torch.nn.Module):
    """It saves neither its input nor its weight."""

    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        wide = x.to(torch.float32, copy=True)
        unit = wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
        return unit.to(x.dtype) * (self.weight * 1)


class Marked(torch.Tensor):
    pass


def assert_trains_alike(way, gradients, dtype=torch.float32):
    theirs = (Handwritten if way == "convert" else torch.nn.RMSNorm)(WIDTH).to(dtype)
    ours = copy.deepcopy(theirs)
    if way == "convert":
        assert type(normkernels.convert(ours)) is not Handwritten
    if way == "nn":
        ours.__class__ = normkernels.nn.RMSNorm
    expected = gradients(theirs)
    with normkernels.enable() if way == "enable" else contextlib.nullcontext():
        bound = 1e-5 if dtype == torch.float32 else 0.1
        torch.testing.assert_close(gradients(ours), expected, rtol=bound, atol=bound)


@pytest.mark.parametrize("way", ["enable", "convert", "nn"])
@pytest.mark.parametrize("order", [(0, 2, 1, 3), (0, 3, 1, 2)], ids=["heads", "channels last"])
def test_a_result_with_other_strides_is_no_view(way, order):
    x = torch.randn(2, WIDTH, WIDTH, WIDTH).permute(order)

    def gradients(norm):
        with torch.no_grad():
            h = norm(x)
        h += norm.weight
        norm(x).detach_()
        return torch.autograd.grad(h.square().sum(), norm.weight)

    assert_trains_alike(way, gradients)


def test_an_instance_norms_weight_may_change_before_backward():
    x, found = torch.randn(3, 4, WIDTH, requires_grad=True), []
    for library in torch.nn, normkernels.nn:
        norm = library.InstanceNorm1d(4, affine=True)
        loss = norm(x).sin().sum()
        norm.weight.detach().add_(1)
        found.append(torch.autograd.grad(loss, [x, norm.weight]))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("way", ["enable", "convert", "nn"])
@each_type([torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_frozen", [False, True], ids=["trained input", "frozen input"])
def test_what_torch_does_not_save_may_change(way, dtype, is_frozen):
    x = torch.randn(4, WIDTH).to(dtype).requires_grad_(not is_frozen)
    saves_arguments = way != "convert" and not is_frozen

    def gradients(norm):
        h = x * 1
        if saves_arguments and dtype == torch.float32:
            h = h + norm(h).sin()
        else:
            h += norm(h).sin()
        if not saves_arguments:
            norm.weight.detach().mul_(2)
        return torch.autograd.grad(h.sum(), [norm.weight] if is_frozen else [norm.weight, x])

    assert_trains_alike(way, gradients, dtype)


def checkpointed(block, x):
    return checkpoint(block, x, use_reentrant=False)


def offloaded(block, x):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.tolist(), torch.tensor):
        return checkpointed(block, x)


def nested(block, x):
    return checkpointed(lambda x: checkpointed(block, x).sin(), x)


def counted(block, x):
    with FlopCounterMode(display=False):
        return checkpointed(block, x)


@pytest.mark.parametrize("way", ["enable", "convert"])
@pytest.mark.parametrize("run", [offloaded, nested, counted])
@pytest.mark.parametrize("kind", [torch.Tensor, torch.nn.Parameter, Marked])
def test_the_passes_of_a_checkpointed_block_may_differ(way, run, kind):
    x = torch.randn(4, WIDTH).as_subclass(kind).requires_grad_()

    def gradients(norm):
        loss = run(lambda x: norm(x).sin(), x).sum()
        return [g.as_subclass(torch.Tensor) for g in torch.autograd.grad(loss, [x, norm.weight])]

    assert_trains_alike(way, gradients)


def test_the_switch_may_come_between_the_passes_of_a_checkpointed_block():
    norm, x = torch.nn.RMSNorm(WIDTH), torch.randn(4, WIDTH, requires_grad=True)
    with normkernels.enable():
        loss = checkpointed(lambda x: norm(x).sin(), x).sum()
    torch.testing.assert_close(*(torch.autograd.grad(y, x) for y in (loss, norm(x).sin().sum())))
