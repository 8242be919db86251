// ATen's batch_norm, which its instance_norm calls too. Unlike the native operator, it updates the
// running statistics itself, and saves no statistics in evaluation.
#include <normkernels/kernels.h>

#include <cmath>

#include "ops/aten/conventions.h"
#include "ops/aten/operators.h"
#include "ops/native/layout.h"

namespace normkernels::aten {
namespace {

bool is_dense_image(const Tensor& tensor) {
  return (tensor.dim() == 4 || tensor.dim() == 5) && is_dense(tensor, true);
}

bool is_dense_either_way(const Tensor& tensor) {
  return tensor.is_contiguous() || is_dense_image(tensor);
}

// ATen chooses a layout in one way for dense arguments, and in another for the rest.
Tensor arranged(const Tensor& input, bool all_dense) {
  return with_layout(input, all_dense ? !input.is_contiguous() : suggests_channels_last(input));
}

// Whether the tensor is absent, or an array that the loops below may use through its pointer.
bool is_per_channel(const OptionalTensor& tensor, int64_t channels, ScalarType type) {
  return !tensor ||
         (tensor->is_cpu() && tensor->scalar_type() == type && tensor->sizes().equals({channels}) &&
          tensor->is_contiguous() && tensor->const_data_ptr() != nullptr);
}

// Calls body with zeros of the tensor's type and of the type of our statistics for it.
template <typename Body>
void with_types(const Tensor& tensor, Body body) {
  opforge::Check("batch_norm")
      .dispatch<float, double, opforge::BFloat16, opforge::Half>("statistic", tensor, [&](auto t) {
        body(t, std::conditional_t<std::is_same_v<decltype(t), double>, double, float>{});
      });
}

// running = kept * running + share * statistic
void update(const Tensor& running, double kept, double share, const Tensor& statistic) {
  with_types(running, [&](auto type, auto real) {
    using R = decltype(real);
    auto* values = static_cast<decltype(type)*>(running.mutable_data_ptr());
    const R* news = static_cast<const R*>(statistic.const_data_ptr());
    for (int64_t c = 0, count = running.numel(); c < count; ++c) {
      values[c] = R(kept * R(values[c]) + share * news[c]);
    }
  });
}

Tensor rstd_of(const Tensor& var, double eps) {
  Tensor rstd = opforge::empty_like(var);
  with_types(var, [&](auto type, auto) {
    using R = decltype(type);
    const R* vars = static_cast<const R*>(var.const_data_ptr());
    R* results = static_cast<R*>(rstd.mutable_data_ptr());
    for (int64_t c = 0, count = var.numel(); c < count; ++c) {
      results[c] = 1 / std::sqrt(vars[c] + eps);
    }
  });
  return rstd;
}

}  // namespace

Triple batch_norm(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                  const OptionalTensor& running_mean, const OptionalTensor& running_var,
                  bool training, double momentum, double eps) {
  require_elements(input);
  require(input.dim() >= 2 && running_mean.has_value() == running_var.has_value());
  const int64_t channels = input.size(1), count = input.numel() / channels;
  const auto parameters = {&weight, &bias, &running_mean, &running_var};
  const ScalarType type = parameter_type(input, parameters), data_type = input.scalar_type();
  const bool is_narrow = data_type == ScalarType::Half || data_type == ScalarType::BFloat16;
  require(type == data_type || (is_narrow && type == ScalarType::Float));
  for (const auto* parameter : parameters) require(is_per_channel(*parameter, channels, type));
  const Tensor data = arranged(input, is_dense_either_way(input));

  if (!training) {
    require(running_mean.has_value());
    Tensor output =
        std::get<0>(cpu::batch_norm_forward(data, running_mean, running_var, weight, bias, eps));
    return {std::move(output), opforge::empty(input, {0}, type), opforge::empty(input, {0}, type)};
  }
  require(eps > 0 && count > 1);  // without eps, ATen gives a constant channel an rstd of 0
  auto [output, mean, rstd, var] =
      cpu::batch_norm_forward(data, std::nullopt, std::nullopt, weight, bias, eps);
  Triple results{std::move(output), with_type(mean, type), with_type(rstd, type)};
  if (running_mean) {
    update(*running_mean, 1 - momentum, momentum, mean);
    update(*running_var, 1 - momentum, momentum * count / (count - 1), var);
  }
  return results;
}

Triple batch_norm_backward(const Tensor& grad_output, const Tensor& input,
                           const OptionalTensor& weight, const OptionalTensor& running_mean,
                           const OptionalTensor& running_var, const OptionalTensor& mean,
                           const OptionalTensor& rstd, bool training, double eps,
                           std::array<bool, 3> mask) {
  require_elements(input);
  require_elements(grad_output);
  require(input.dim() >= 2 && (!training || eps > 0));
  const auto statistic = [&](const OptionalTensor& saved) {
    require(saved && is_per_channel(saved, input.size(1), saved->scalar_type()));
    return widened(*saved, input);
  };
  const bool all_dense = is_dense_either_way(input) && is_dense_either_way(grad_output) &&
                         suggests_channels_last(input) == suggests_channels_last(grad_output);
  // ATen passes no bias. The native operator wants only its shape and type, which are the weight's.
  return cpu::batch_norm_backward(grad_output, arranged(input, all_dense), weight, weight,
                                  statistic(training ? mean : running_mean),
                                  training ? statistic(rstd) : rstd_of(statistic(running_var), eps),
                                  training, mask);
}

}  // namespace normkernels::aten
