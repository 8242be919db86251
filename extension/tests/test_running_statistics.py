import pytest
import torch
from norms import assert_accurate, each_layout, each_type, per_channel

from normkernels import functional


def batch_norm(x, mean, var, **options):
    return functional.batch_norm(x, mean, var, training=True, **options)


each_function = pytest.mark.parametrize("function", [batch_norm, functional.instance_norm])


@each_function
@each_type()
@each_layout
@pytest.mark.parametrize("momentum", [0.0, 0.1, 1.0])
def test_update_follows_the_formula(function, dtype, layout, momentum, device):
    x = layout((torch.randn(3, 4, 5, 6) * 2 + 100).to(device, dtype))
    mean, var = (torch.rand(2, 4) + 0.5).to(device, dtype)
    if function is batch_norm:
        new_var, new_mean = torch.var_mean(x.double(), (0, 2, 3))
    else:
        new_var, new_mean = (s.mean(0) for s in torch.var_mean(x.double(), (2, 3)))
    expected_mean = (1 - momentum) * mean.double() + momentum * new_mean
    expected_var = (1 - momentum) * var.double() + momentum * new_var

    output = function(x.requires_grad_(), mean, var, momentum=momentum)

    assert_accurate(mean, expected_mean)
    assert_accurate(var, expected_var)
    assert not mean.requires_grad
    assert torch.equal(output, function(x, None, None))


def test_variance_beyond_float16_does_not_overflow_its_average(device):
    x = (torch.randn(64, 2) * 400).to(device, torch.float16)
    mean, var = torch.zeros(2, 2).to(x)
    batch_norm(x, mean, var)
    assert_accurate(var, 0.1 * x.double().var(0))


@each_function
def test_a_variance_that_overflowed_stays_infinite(function, device):
    mean, var = torch.zeros(2, 2).to(device, torch.float16)
    for deviation in 5000, 1:
        function((torch.randn(4, 2, 8) * deviation).to(mean), mean, var)
    assert var.isposinf().all()
    assert functional.batch_norm(torch.ones(1, 2).to(mean), mean, var).isfinite().all()


def test_empty_batch_changes_nothing(device):
    statistics = torch.ones(2, 4, device=device)
    batch_norm(torch.empty(0, 4, 5, device=device), *statistics)
    assert (statistics == 1).all()


def test_instance_norm_can_use_them(device):
    x, mean, var = torch.randn(3, 4, 5).double(), torch.randn(4).double(), torch.ones(4).double()
    actual = functional.instance_norm(
        x.to(device), mean.to(device), var.to(device), use_input_stats=False, eps=3
    )
    assert_accurate(actual, per_channel(x, None, -mean) / 2)


def test_a_later_update_does_not_change_an_earlier_gradient(device):
    x = torch.randn(8, 4, device=device, requires_grad=True)
    mean, var = torch.zeros(4, device=device), torch.ones(4, device=device)
    output = functional.batch_norm(x, mean, var, eps=1e-12)
    batch_norm(x * 9, mean, var)
    torch.testing.assert_close(torch.autograd.grad(output.sum(), x)[0], torch.ones_like(x))


@each_function
def test_an_update_spoils_no_graph_that_saved_them(function):
    x, mean, var = torch.randn(3, 4, 5, requires_grad=True), torch.zeros(4), torch.ones(4)
    output = torch.nn.functional.batch_norm(x, mean, var, training=True)
    function(x, mean, var)
    output.sum().backward()
    assert x.grad.abs().max() < 1e-5


def test_those_made_in_inference_mode_are_updated_outside_it():
    with torch.inference_mode():
        mean, var = torch.zeros(4), torch.ones(4)
    batch_norm(torch.randn(3, 4) + 100, mean, var)
    assert (mean > 9).all()
