from ruled import _ops


def product(input, other):
    return (input * other).contiguous()


def exp_(self):
    self.data.exp_()  # as with a Triton kernel, autograd does not see the write


def exp(grad, *, gain):
    return (gain * grad).exp(), grad.abs()


def sine(input):
    return input.sin(), input.cos()


def weigh(terms, weight, mask):
    return sum(terms) * mask * (1 if weight is None else weight)


def pass_on(input, as_view):
    return input[:] if as_view else input


def square(input):
    return _ops.product(input, input)


def in_two_steps(input):
    result = 2 * input
    result.data.exp_()
    return result
