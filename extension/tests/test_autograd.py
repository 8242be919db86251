import pytest
import torch
from norms import CONSTANTS, assert_accurate, each, each_layout, run
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import grad, hessian, jvp, vmap
from torch.utils.checkpoint import checkpoint

from normkernels import functional

SHAPE = (2, 4, 2, 3)


def doubles(norm, device, layout=torch.Tensor.contiguous):
    return norm.arguments(layout(torch.randn(SHAPE, dtype=torch.float64, device=device)))


def leaves(tensors):
    return [tensor.requires_grad_(name not in CONSTANTS) for name, tensor in tensors.items()]


def variables(tensors):
    return tuple(index for index, name in enumerate(tensors) if name not in CONSTANTS)


def loss(function):
    return lambda *tensors: function(*tensors).sin().sum()


@each()
@each_layout
def test_gradcheck(norm, layout, device):
    assert gradcheck(norm, leaves(doubles(norm, device, layout)), check_forward_ad=True)


@each()
@each_layout
def test_gradgradcheck(norm, layout, device):
    inputs = leaves(doubles(norm, device, layout))
    assert gradgradcheck(norm, inputs, check_fwd_over_rev=True, fast_mode=True)


@each()
def test_third_derivative(norm, device):
    x, *rest = doubles(norm, device).values()

    def third(function):
        value = loss(function)(x.requires_grad_(), *rest)
        for _ in range(3):
            (gradient,) = torch.autograd.grad(value, x, create_graph=True)
            value = gradient.sin().sum()
        return gradient

    torch.testing.assert_close(third(norm), third(norm.exact))


@pytest.mark.parametrize("used", [0, 1])
def test_add_rms_norm_with_one_result_used(used, device):
    x, residual = torch.randn(2, 3, 5, dtype=torch.float64, device=device, requires_grad=True)
    assert gradcheck(lambda x, r: functional.add_rms_norm(x, r, [5])[used], [x, residual])


@each()
def test_output_may_change_in_place_and_be_recomputed(norm, device):
    tensors = doubles(norm, device)
    expected, direction = run(lambda *args: norm.exact(*args).relu(), tensors)

    def block(*args):
        return checkpoint(lambda *args: norm(*args).relu_(), *args, use_reentrant=False)

    torch.testing.assert_close(run(block, tensors, direction)[0], expected)


@each()
def test_a_tensor_that_outlived_a_transform_passes_its_gradient_on(norm, device):
    x, *rest = leaves(doubles(norm, device))
    escaped = []
    grad(lambda value: escaped.append(value) or value.sum())(x)
    gradients = [torch.autograd.grad(loss(norm)(value, *rest), x) for value in (*escaped, x)]
    torch.testing.assert_close(*gradients)


@each()
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_without_grad_mode(norm, mode, device):
    inputs = leaves(doubles(norm, device))
    with mode():
        output = norm(*inputs)
    assert not output.requires_grad
    assert torch.equal(output, norm(*inputs))


@each()
def test_jvp(norm, device):
    x, *rest = doubles(norm, device).values()
    tangent = torch.randn_like(x)

    def derivative(function):
        return lambda x: jvp(lambda x: function(x, *rest), (x,), (tangent,))[1]

    assert_accurate(derivative(norm)(x), derivative(norm.exact)(x))
    second = [jvp(derivative(function), (x,), (tangent,))[1] for function in (norm, norm.exact)]
    torch.testing.assert_close(*second)
    with forward_ad.dual_level(), torch.no_grad():
        dual = norm(forward_ad.make_dual(x, tangent), *rest)
        actual = forward_ad.unpack_dual(dual).tangent
    assert_accurate(actual, derivative(norm.exact)(x))


@each()
def test_per_sample_gradients(norm, device):
    tensors = doubles(norm, device)
    x, *rest = tensors.values()
    samples = torch.randn(3, *x.shape).to(x)
    in_dims = (0, *[None] * len(rest))
    actual, expected = (
        vmap(grad(loss(function), variables(tensors)), in_dims)(samples, *rest)
        for function in (norm, norm.exact)
    )
    torch.testing.assert_close(actual, expected)


@each()
def test_gradient_through_vmap(norm, device):
    members = [doubles(norm, device) for _ in range(3)]
    stacked = {name: torch.stack([member[name] for member in members]) for name in members[0]}
    expected, direction = run(vmap(norm.exact), stacked)
    torch.testing.assert_close(run(vmap(norm), stacked, direction)[0], expected)
    torch.testing.assert_close(
        *(grad(loss(vmap(function)))(*stacked.values()) for function in (norm, norm.exact))
    )


@each()
def test_hessian(norm, device):
    tensors = doubles(norm, device).values()
    torch.testing.assert_close(hessian(loss(norm))(*tensors), hessian(loss(norm.exact))(*tensors))


@each()
def test_vectorized_jacobian(norm, device):
    x, *rest = doubles(norm, device).values()
    actual, expected = (
        torch.autograd.functional.jacobian(lambda x, f=function: f(x, *rest), x, vectorize=True)
        for function in (norm, norm.exact)
    )
    torch.testing.assert_close(actual, expected)


def test_vmap_updates_each_members_running_statistics(device):
    x = torch.randn(3, 8, 4, device=device)
    mean, var = torch.zeros(3, 4, device=device), torch.ones(3, 4, device=device)
    vmap(lambda *args: functional.batch_norm(*args, training=True))(x, mean, var)
    torch.testing.assert_close(mean, 0.1 * x.mean(1))
    torch.testing.assert_close(var, 0.9 + 0.1 * x.var(1))
