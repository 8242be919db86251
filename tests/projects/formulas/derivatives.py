"""Runs in the target: `python derivatives.py eager|BACKEND NAME...` differentiates operators.

It prints JSON with "right", "wrong" or the error for each operator and each way.
"""

import json
import sys

import formulas
import torch
from torch.autograd import forward_ad, functional
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vjp, vmap


def backward(f, x, create_graph=False):
    x = x if x.requires_grad else x.clone().requires_grad_()
    return torch.autograd.grad(f(x).sum(), x, create_graph=create_graph)[0]


def tangent(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x + 1))).tangent


def summed(f):
    return lambda x: f(x).sum()


def at_a_minimum(f, x):
    """The gradient that reaches the operator is 0, and its derivative is not."""
    return lambda y: (f(y) - (x**3 + x)).square().sum()


WAYS = {
    "gradient": {
        "backward": backward,
        "with a graph": lambda f, x: backward(f, x, create_graph=True),
        "grad": lambda f, x: grad(summed(f))(x),
        "vjp of 0": lambda f, x: vjp(f, x)[1](0 * x)[0],
    },
    "tangent": {
        "dual": tangent,
        "jvp": lambda f, x: jvp(f, (x,), (x + 1,))[1],
        "jacfwd": lambda f, x: jacfwd(f)(x),
        "by two backward passes": lambda f, x: functional.jvp(f, x, x + 1)[1],
    },
    "second": {
        "backward twice": lambda f, x: functional.hessian(summed(f), x),
        "batched": lambda f, x: functional.hessian(summed(f), x, vectorize=True),
        "at a minimum": lambda f, x: functional.hessian(at_a_minimum(f, x), x),
        "dual of backward": lambda f, x: tangent(lambda y: backward(f, y), x),
        "grad of grad": lambda f, x: grad(summed(grad(summed(f))))(x),
        "hessian": lambda f, x: hessian(at_a_minimum(f, x))(x),
        "jacfwd twice": lambda f, x: jacfwd(jacfwd(f))(x),
        "jacrev of jacfwd": lambda f, x: jacrev(jacfwd(f))(x),
        "jacrev twice": lambda f, x: jacrev(jacrev(f))(x),
        "mapped": lambda f, x: vmap(hessian(summed(f)))(torch.stack([x, 2 * x])),
    },
}
COMPILED = ("grad", "jvp", "grad of grad")


def outcome(way, op, backend):
    def f(x):
        result = op(x)
        return result[0] if isinstance(result, tuple) else result

    run = way if backend == "eager" else torch.compile(way, backend=backend)
    for value in (0.0, 2.0):
        x = torch.tensor([value], dtype=torch.float64)
        try:
            found = run(f, x)
        except (RuntimeError, TypeError) as error:
            return str(error)
        if found is None or not torch.allclose(found, way(lambda x: x**3 + x, x)):
            return "wrong"
    return "right"


def outcomes(name, backend):
    torch.compiler.reset()
    op = getattr(formulas._ops, name)
    return {
        kind: {
            label: outcome(way, op, backend)
            for label, way in ways.items()
            if backend == "eager" or label in COMPILED
        }
        for kind, ways in WAYS.items()
    }


print(json.dumps({name: outcomes(name, sys.argv[1]) for name in sys.argv[2:]}))
