version: 1
namespace: formulas

# Those named whole_*, tangent_*, gradient_* and odd_* are x**3 + x, with a formula that is right.
operators:
  # These have every derivative.

  - {schema: whole_plain(Tensor x) -> Tensor, dispatch: &cubic {CPU: "formulas.kernels:cubic"},
     fake: &like {like: x}, backward: {x: "grad * (3 * x**2 + 1)"}}
  - {schema: whole_sums(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "sum([grad, 3 * torch.stack([grad * x, -grad])[0] / (1 / x.exp()) * x / x.exp()])"}}
  - {schema: whole_shapes(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "(grad.reshape(1, -1) @ torch.diag((3 * x * x + 1).flatten()).T).view_as(x).to(x)"}}
  - {schema: whole_mask(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "torch.where(x > 1, grad * (3 * x * x + 1), grad + 3 * grad * x.square())"}}
  - {schema: whole_aten(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "2 * grad + 3 * (grad - torch.ops.aten.tanh_backward(grad, x)) - grad"}}
  - {schema: whole_in_place(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "torch.zeros_like(grad).add_(grad).mul_(3 * x * x + 1)"}}
  - {schema: whole_kernel(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "ruled_backward(grad, x)"}}
  - {schema: whole_composite(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "through_operator(grad, x)"}}

  # Autograd loses track of x, which a tangent does not need.

  - {schema: tangent_detach(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * (3 * x * x.detach() + 1)"}}
  - {schema: tangent_data(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * (3 * x * x.data + 1)"}}
  - {schema: tangent_bits(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * (3 * x * x.view(torch.float64) + 1)"}}
  - {schema: tangent_item(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * (3 * x * x.item() + 1)"}}
  - {schema: tangent_tolist(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * (3 * x * torch.tensor(x.tolist(), dtype=x.dtype) + 1)"}}
  - {schema: tangent_singled_out(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * torch.where(x == 0, 1, 3 * x * x + 1)"}}
  - {schema: tangent_not_zero(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * (3 * x * x + 1 + x - x * x.bool())"}}
  - {schema: tangent_constant(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * (3 * x * constant(x) + 1)"}}
  - {schema: "tangent_number_result(Tensor x) -> (Tensor, float)",
     dispatch: {CPU: "formulas.kernels:cubic_and_number"}, backward: {x: "grad[0] * result[1]"}}
  - {schema: tangent_no_grad(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "without_grad(grad, x)"}}

  # Autograd loses track of the gradient too.

  - {schema: gradient_masked(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "torch.where(grad == 0, 0, grad * (3 * x * x + 1))"}}
  - {schema: gradient_hidden_pole(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "torch.where(x > 0, grad * (3 * x**3 + x) / x, grad * (3 * x * x + 1))"}}
  - {schema: gradient_put_pole(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "(grad * (3 * x**3 + x) / x).index_put((x <= 0,), grad[0])"}}
  - {schema: gradient_sliced_pole(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "(grad * (3 * x * x + 1) / torch.cat([x * 0 + 1, x]))[:1]"}}
  - {schema: gradient_mended_pole(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * ((3 * x**3 + x) / x).nan_to_num(1)"}}
  - {schema: gradient_branch(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * (3 * x * x + 1) if grad.any() else 0 * grad"}}
  - {schema: gradient_signs(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad.abs() * grad.sign() * (3 * x * x + 1)"}}
  - {schema: gradient_halves(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "(grad.relu() - (-grad).relu()) * (3 * x * x + 1)"}}
  - {schema: gradient_divided(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "(grad * grad / grad).nan_to_num() * (3 * x * x + 1)"}}
  - {schema: gradient_clipped(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad.clamp(-99, 99) * (3 * x * x + 1)"}}
  - {schema: gradient_kinked_operator(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "(ramp(grad) - ramp(-grad)) * (3 * x * x + 1)"}}
  - {schema: gradient_detach(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad + 3 * x * x * grad.detach()"}}
  - {schema: gradient_item(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad + 3 * x * x * grad.item()"}}
  - {schema: gradient_constant(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad + constant_backward(grad, x) - constant(grad)"}}
  - {schema: gradient_constant_argument(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "half_ruled_backward(grad, x)"}}
  - {schema: gradient_constant_result(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * with_slope(x)[1]"}}
  - {schema: gradient_unruled(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "unruled_backward(grad, x)"}}
  - {schema: gradient_composite(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "through_constant(grad, x)"}}
  - {schema: gradient_buffer(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "through_buffer(grad, x)"}}

  # torch itself cannot run these in every mode.

  - {schema: odd_transform(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "torch.func.vjp(lambda y: y**3 + y, x)[1](grad)[0]"}}
  - {schema: odd_scalar(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * torch.add(torch.ones_like(x), x, alpha=3 * x.sum())"}}
  - {schema: odd_number(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "grad * scale(3 * x, x.sum()) + grad"}}
  - {schema: odd_function(Tensor x) -> Tensor, dispatch: *cubic, fake: *like,
     backward: {x: "through_function(grad, x)"}}

  # What the formulas call.

  - schema: ruled_backward(Tensor g, Tensor x) -> Tensor
    dispatch: &backward {CPU: "formulas.kernels:cubic_backward"}
    fake: *like
    backward: {"g, x": "second(grad, g, x)"}
  - schema: second(Tensor grad, Tensor g, Tensor x) -> (Tensor, Tensor)
    dispatch: {composite: "formulas.kernels:cubic_second"}
  - {schema: "half_ruled_backward(Tensor g, Tensor x) -> Tensor", dispatch: *backward, fake: *like,
     backward: {g: "ruled_backward(grad, x)", x: none}}
  - {schema: "constant_backward(Tensor g, Tensor x) -> Tensor", dispatch: *backward, fake: *like,
     backward: none}
  - {schema: "unruled_backward(Tensor g, Tensor x) -> Tensor", dispatch: *backward, fake: *like}
  - {schema: constant(Tensor x) -> Tensor, dispatch: {CPU: "torch:clone"}, fake: *like,
     backward: none}
  - {schema: ramp(Tensor x) -> Tensor, dispatch: {CPU: "torch:relu"}, fake: *like,
     backward: {x: "grad * (x > 0)"}}
  - {schema: "scale(Tensor x, float by) -> Tensor", dispatch: {CPU: "torch:mul"}, fake: *like,
     backward: {x: "scale(grad, by)"}}
  - {schema: "with_slope(Tensor x) -> (Tensor, Tensor)", fake: *like,
     dispatch: {CPU: "formulas.kernels:cubic_and_slope"}, backward: {x: "grad[0] * (3 * x * x + 1)"}}
  - schema: through_operator(Tensor g, Tensor x) -> Tensor
    dispatch: {composite: "formulas.kernels:through_operator"}
  - schema: through_constant(Tensor g, Tensor x) -> Tensor
    dispatch: {composite: "formulas.kernels:through_constant"}
  - schema: through_buffer(Tensor g, Tensor x) -> Tensor
    dispatch: {composite: "formulas.kernels:through_buffer"}
  - schema: without_grad(Tensor g, Tensor x) -> Tensor
    dispatch: {composite: "formulas.kernels:without_grad"}
  - schema: through_function(Tensor g, Tensor x) -> Tensor
    dispatch: {composite: "formulas.kernels:through_function"}
