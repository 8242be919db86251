// Operators and autograd functions, which observe.py calls.
#include <torch/script.h>

using torch::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Scale : torch::autograd::Function<Scale> {
  static Tensor forward(AutogradContext* context, const Tensor& x, std::optional<Tensor> weight,
                        double factor) {
    context->save_for_backward({x, weight.value_or(Tensor())});
    context->saved_data["factor"] = factor;
    context->saved_data["shape"] = x.sizes();
    return x * x * factor * (weight ? *weight : torch::ones({}));
  }
  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const auto saved = context->get_saved_variables();
    const auto shape = context->saved_data["shape"].toIntList().vec();
    const Tensor scaled = gradients[0].reshape(shape) * context->saved_data["factor"].toDouble();
    if (!saved[1].defined()) return {2 * saved[0] * scaled, {}, {}};
    return {2 * saved[0] * scaled * saved[1],
            context->needs_input_grad(1) ? saved[0] * saved[0] * scaled : Tensor(),
            {}};
  }
};

struct InPlace : torch::autograd::Function<InPlace> {
  static variable_list forward(AutogradContext* context, Tensor x, int64_t gradients) {
    const Tensor sign = x.sign();
    context->mark_dirty({x});
    context->mark_non_differentiable({sign});
    context->saved_data["gradients"] = gradients;
    return {x.mul_(3), sign};
  }
  static variable_list backward(AutogradContext* context, variable_list gradients) {
    TORCH_CHECK_VALUE(context->saved_data["gradients"].toInt() > 0, "in the backward pass");
    variable_list found(context->saved_data["gradients"].toInt());
    found[0] = gradients[0] * 3 + gradients[1];
    return found;
  }
};

Tensor scale(Tensor x, std::optional<Tensor> weight, double factor) {
  return Scale::apply(x, weight, factor);
}

std::tuple<Tensor, Tensor> in_place(Tensor x, int64_t gradients) {
  const variable_list results = InPlace::apply(x, gradients);
  return {results[0], results[1]};
}

static auto registry =
    torch::RegisterOperators().op("spelling::scale", &scale).op("spelling::in_place", in_place);

Tensor twice(const Tensor& x) { return x * 2; }

Tensor twice_with_history(const Tensor& x) {
  at::AutoDispatchBelowADInplaceOrView guard;
  static auto op = c10::Dispatcher::singleton()
                       .findSchemaOrThrow("spelling::twice", "")
                       .typed<decltype(twice)>();
  return op.call(x);
}

TORCH_LIBRARY_FRAGMENT(spelling, m) {
  m.def("twice(Tensor x) -> Tensor", {at::Tag::pt2_compliant_tag});
  m.def("fill(Tensor(a!) x, *, float value=1.5) -> ()");
  m.impl("fill", torch::kCPU, [](Tensor& x, double value) { x.fill_(value); });
  m.def(
      "all_kinds(Tensor[] a, int[] b, str c, bool d, ScalarType? e, int[]? f, Device g) -> (str, "
      "int[], Tensor?)",
      [](at::TensorList a, at::IntArrayRef b, std::string c, bool d,
         std::optional<at::ScalarType> e, at::OptionalIntArrayRef f, at::Device g) {
        return std::make_tuple(c10::str(a.size(), b, c, d, e, f.has_value(), g), b.vec(),
                               std::optional<Tensor>());
      });
  m.def("add(Tensor x, Scalar y=2, *, Scalar z=1) -> Tensor",
        [](const Tensor& x, const at::Scalar& y, const at::Scalar& z) { return x.add(y, z); });
  m.def("by_name", [](c10::Dict<std::string, Tensor> tensors) {
    tensors.insert("sum", tensors.at("a") + 1);
    return tensors.at("sum");
  });
  m.def("fails", [](int64_t kind) -> int64_t {
    TORCH_CHECK_TYPE(kind != 0, "type");
    TORCH_CHECK_NOT_IMPLEMENTED(kind != 1, "later");
    return torch::ones({2}).size(kind);
  });
}

TORCH_LIBRARY_IMPL(spelling, CPU, m) { m.impl("twice", TORCH_FN(twice)); }
TORCH_LIBRARY_IMPL(spelling, Autograd, m) { m.impl("twice", twice_with_history); }
