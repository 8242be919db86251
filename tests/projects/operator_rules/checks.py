"""Runs in the target: `python checks.py NAME...` prints each check's failure, or null, as JSON."""

import contextlib
import json
import sys
import traceback
import warnings

import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

with warnings.catch_warnings():
    warnings.simplefilter("error")  # as for a kernel that overrides another
    from ruled import Wrapped
    from ruled import _ops as ops


def same(found, wanted):
    assert found.shape == wanted.shape
    assert torch.allclose(found, wanted), (found, wanted)


@contextlib.contextmanager
def raises(*texts):
    message = "nothing was raised"
    try:
        yield
    except RuntimeError as error:
        message = str(error)
    assert any(text in message for text in texts), message


def variable(*shape, dtype=torch.float32):
    return torch.randn(shape or (3,), dtype=dtype, requires_grad=True)


def tangent_through(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x))).tangent


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **kwargs or {})


def every_mutated_argument_gets_a_new_version():
    # Below autograd no Python runs, as in a C++ program.
    modes = torch.enable_grad, torch.no_grad, torch.inference_mode, Watching
    for mode in (*modes, torch._C._AutoDispatchBelowAutograd):
        x, *written = (torch.ones(()) for _ in range(10))
        a, b, c, d, e, f, g, h, i = written
        with mode():
            ops.spread(x, a, [b, c], d, [None, e], out=f)
            torch.ops.ruled.spread.from_cpp(x, g)
            assert ops.copy_out(x, out=h) is h
            ops.exp_(i)
        assert [tensor._version for tensor in (x, *written)] == [0] + [1] * 9, mode


def backward_notices_a_mutation():
    def loss(x):
        saved = torch.ones(3)
        y = x * saved
        ops.copy_out(torch.zeros(3), out=saved[:])
        return y.sum()

    for differentiate in (lambda x: loss(x).backward(), grad(loss)):
        with raises("modified by an inplace operation", "alias annotations"):
            differentiate(variable())


def inference_tensors_can_be_mutated():
    with torch.inference_mode():
        x = torch.zeros(3)
        ops.spread(torch.ones(3), x, [])
        ops.exp_(x)
    ops.spread(x + 1, x, [])
    ops.exp_(x)
    same(x, (torch.ones(3).exp() + 1).exp())


def a_mutation_is_not_differentiated():
    for target in (variable() * 2, (variable(2, 3) * 2)[0], torch.zeros(3), torch.zeros(2, 3)[0]):
        ops.spread(variable(), torch.zeros(3), [target])
        with raises("ruled::spread has no autograd rule"):
            target.sum().backward()
    with raises("forward-mode"):
        tangent_through(ops.exp_, torch.ones(3))
    with raises("ruled::exp_ has no autograd rule"):
        grad(lambda x: (ops.exp_(y := x * 2), y.sum())[1])(torch.ones(3))


def a_parameter_can_be_updated():
    parameter = variable()
    ops.spread(torch.ones(3), parameter, [])
    assert parameter.is_leaf
    same(parameter, torch.ones(3))
    with raises("leaf tensor"):
        ops.spread(variable(), parameter, [])


def a_missing_rule_raises():
    x, weight = variable(), variable()
    loss = (ops.unruled(x, x) * weight).sum()
    same(torch.autograd.grad(loss, weight, retain_graph=True)[0], x * x)
    with raises("ruled::unruled has no autograd rule"):
        loss.backward()

    def function(x):
        return ops.unruled(x, x).sum()

    for transform in (grad, jacrev, lambda f: vmap(grad(f))):
        with raises("has no autograd rule"):
            transform(function)(torch.ones(2, 3))
    with raises("has no autograd rule"):  # only the outer level reaches the operator
        grad(lambda x: grad(lambda y: function(x) * y)(torch.ones(())))(torch.ones(3))
    for differentiate in (jacfwd(function), lambda x: tangent_through(function, x)):
        with raises("forward-mode"):
            differentiate(torch.ones(3))


def a_missing_rule_raises_for_other_kinds_of_tensor():
    tensors = [torch.ones(3).to_sparse(), torch.ones(3, device="meta")]
    tensors += [torch.ones(3).to_mkldnn()] if torch.backends.mkldnn.is_available() else []
    for x in tensors:
        with raises("has no autograd rule"):
            ops.anywhere(x.requires_grad_()).backward(x)


def autograd_does_not_look_inside_a_compiled_kernel():
    for how in ("by an operator", "itself"):
        with raises("ruled::of_torch has no autograd rule"):
            ops.of_torch(2 * variable(), variable(), how).sum().backward()


def a_result_does_not_inherit_the_derivative_of_an_argument():
    x = variable()
    for as_view in (False, True):
        assert not ops.pass_constant(x, as_view).requires_grad
        assert tangent_through(lambda x: ops.pass_constant(x, as_view), x) is None  # noqa: B023
        y = 2 * x
        result = ops.pass_unruled(y, as_view)
        with raises("has no autograd rule"):
            result.sum().backward()
        with raises("has no autograd rule", "modified inplace"):
            y.mul_(2)
            result.sum().backward()
        same(torch.autograd.grad(y.sum(), x)[0], torch.full([3], 4.0))


def autograd_does_not_look_inside_a_python_kernel():
    with raises("has no autograd rule"):
        ops.in_two_steps(variable()).sum().backward()


def a_function_gives_the_gradient():
    for function in (ops.for_one_device, Wrapped.apply):
        x, y = variable(), variable()
        same(torch.autograd.grad(function(x, y).sum(), x)[0], y)


def a_rule_by_hand_is_right_or_raises():
    assert gradgradcheck(ops.by_hand, [variable(dtype=torch.float64) for _ in range(2)])
    for x in (torch.ones(3), variable()):
        with raises("forward-mode", "jvp"):
            tangent_through(lambda x: ops.by_hand(x, x), x)
        with raises("forward-mode", "setup_context"):
            jvp(lambda x: ops.by_hand(x, x), (x,), (x,))


def formulas_are_right():
    a, b, c = (variable(2, dtype=torch.float64) for _ in range(3))
    mask = torch.tensor([0.0, 2.0], dtype=torch.float64)
    for function, inputs in [
        (ops.product, (a, b)),
        (ops.square, (a,)),
        (lambda a: ops.exp(a)[0] + ops.exp(a, gain=0.5)[0], (a,)),
        (lambda a, b, c: ops.weigh([a, b], c, mask), (a, b, c)),
        (lambda a: ops.weigh([b.detach(), a], None, mask), (a,)),
    ]:
        assert gradcheck(function, inputs, check_forward_ad=True)
        assert gradgradcheck(function, inputs, check_fwd_over_rev=True)
    assert not ops.exp(a)[1].requires_grad
    assert not ops.weigh([mask], None, a).requires_grad


def formulas_serve_every_transform():
    def cube(multiply):
        return lambda x: multiply(multiply(x, x), x).sum()

    x = torch.randn(2, 3)
    for transform in (
        *(grad, jacrev, jacfwd, hessian),
        lambda f: vmap(grad(f)),
        lambda f: grad(lambda x: vmap(f)(x).sum()),
        lambda f: jacfwd(jacfwd(f)),
        lambda f: jacrev(jacfwd(f)),
        lambda f: jacrev(jacrev(f)),
        lambda f: torch.no_grad()(jacfwd(f)),
    ):
        same(transform(cube(ops.product))(x), transform(cube(torch.mul))(x))


def a_saved_result_is_not_taken_for_a_constant():
    def function(x):
        return ops.sine(x)[0].sum()

    x = torch.randn(3)
    same(grad(function)(x), x.cos())
    for second in (hessian(function), grad(lambda x: grad(function)(x).sum())):
        with raises("has no forward mode", "has no autograd rule"):
            second(x)


def an_operator_can_be_constant():
    x = variable()
    assert not ops.sign(x).requires_grad
    same(jvp(lambda x: x * ops.sign(x), (x,), (torch.ones(3),))[1], x.sign())


def a_fake_is_like_the_kernel():
    x = torch.randn(2, 3).t()
    found = ops.product(x.to("meta"), x.to("meta"))
    assert (found.shape, found.stride()) == (x.shape, ops.product(x, x).stride())
    out = torch.ones(3, device="meta")
    assert ops.copy_out(out + 1, out=out) is out


def a_python_kernel_serves_the_gpu():
    assert "ruled.on_gpu" not in sys.modules
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    with contextlib.suppress(ModuleNotFoundError):
        ops.product.redispatch(keys, torch.ones(1), torch.ones(1))
        raise AssertionError("another kernel ran")


def on_gpu(op, *args):
    return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA), *args)


def a_gpu_tensor_without_a_kernel_gets_one_sentence():
    x = torch.ones(1)
    with raises("ruled::sine got a CUDA tensor, but it has no CUDA kernel\n  fix: give it CPU"):
        on_gpu(ops.sine, x)
    assert not ops.sine.has_kernel_for_dispatch_key(torch._C.DispatchKey.CUDA)
    same(on_gpu(ops.sign, -2 * x), -x)
    same(on_gpu(ops.square, 2 * x), 4 * x)


def a_kernel_that_is_registered_later_runs():
    for key in ("CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd"):
        library = torch.library.Library("ruled", "FRAGMENT")
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            library.impl("in_two_steps", lambda x: x + 5, key)
        same(on_gpu(ops.in_two_steps, torch.ones(1)), torch.full([1], 6.0))
        library._destroy()


def the_header_checks_arguments():
    x = torch.ones(2, 3)
    same(ops.product(x.half().t(), x.half().t()), x.half().t())
    for arguments, text in [
        ((x.int(), x.int()), "product: input must be of type Float, Double or Half, not Int"),
        ((x, x.double()), "product: other must be of type Float, not Double"),
        ((x, x.t()), "product: other must have shape [2, 3], not [3, 2]"),
        ((x, None), "product: other must be a tensor, not None"),
    ]:
        with raises(text):
            ops.product(*arguments)
    with raises("copy: out must be contiguous"):
        ops.copy_out(x, out=x.t())
    with raises("DefaultCPUAllocator: can't allocate memory"):
        ops.allocate(x, 2**60)


def compiled_code_is_right_or_raises():
    def compiled(function):
        return torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)

    x = variable()
    compiled(lambda x: ops.square(x) + ops.by_hand(x, x))(x).sum().backward()
    same(x.grad, 4 * x)
    same(compiled(lambda x: tangent_through(ops.square, x))(x.detach()), 2 * x * x)
    same(compiled(jacfwd(ops.square))(x.detach()), torch.diag(2 * x))
    # Inductor fails if tracing a mutation records anything besides it.
    traced = make_fx(lambda x: ops.exp_(x), tracing_mode="fake")(x.detach())
    assert [node.op for node in traced.graph.nodes].count("call_function") == 1

    def mutate(x, buffer):
        ops.spread(x * 2, buffer, [])
        return buffer + 1

    buffer = torch.zeros(3)
    same(compiled(mutate)(x.detach(), buffer), 2 * x + 1)
    assert buffer._version > 0
    for function in (lambda x: ops.unruled(x, x), lambda x: mutate(x, torch.zeros(3))):
        y = compiled(function)(x)  # its backward is traced now, and must not raise until it runs
        with raises("has no autograd rule"):
            y.sum().backward()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        broken = torch.compile(lambda x: ops.allocate(x + 1, 5), backend="eager")
        assert broken(x).shape == (5,)


def compiled_operators_say_what_they_lack():
    x = torch.ones(3)
    for call in (ops.unruled, ops.spread_from_cpp):
        with raises("needs compiled code"):
            call(x, x)


def failure_of(name):
    try:
        globals()[name]()
    except Exception:
        return traceback.format_exc()
    return None


print(json.dumps({name: failure_of(name) for name in sys.argv[1:]}))
