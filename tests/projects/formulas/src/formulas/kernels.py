import torch

from formulas import _ops


def cubic(x):
    return x**3 + x


def cubic_and_slope(x):
    return cubic(x), 3 * x * x + 1


def cubic_and_number(x):
    return cubic(x), (3 * x * x + 1).sum().item()


def cubic_backward(g, x):
    return g * (3 * x * x + 1)


def cubic_second(grad, g, x):
    return cubic_backward(grad, x), grad * g * 6 * x


def through_operator(g, x):
    return torch.ops.formulas.ruled_backward(g, x)


def through_buffer(g, x):
    buffer = torch.zeros_like(g)
    buffer.unsqueeze(0).add_(g)
    return torch.where(buffer == 0, 0, cubic_backward(buffer, x))


def without_grad(g, x):
    with torch.no_grad():
        square = x * x
    return g * (3 * square + 1)


class Square(torch.autograd.Function):
    """Its derivative is 0, as that of a helper which was never meant to have one."""

    generate_vmap_rule = True
    forward = staticmethod(lambda x: x * x)
    setup_context = staticmethod(lambda ctx, inputs, output: None)
    backward = jvp = staticmethod(lambda ctx, grad: 0 * grad)


def through_function(g, x):
    return g * (3 * Square.apply(x) + 1)


def through_constant(g, x):
    return 2 * g + _ops.constant_backward(g, x) - _ops.constant(2 * g)
