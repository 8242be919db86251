// The composite operators. They call the native ones through the dispatcher, so that autograd,
// tracing and other backends see those calls. They read no size: it may be symbolic.
#include <normkernels/kernels.h>
#include <normkernels/ops.h>

#include "ops/native/errors.h"

namespace normkernels {

using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;

Tensor layer_norm(const Tensor& input, const std::vector<int64_t>& normalized_shape,
                  const OptionalTensor& weight, const OptionalTensor& bias, double eps) {
  return std::get<0>(keeping_errors(
      [&] { return ops::layer_norm_forward(input, normalized_shape, weight, bias, eps); }));
}

Tensor rms_norm(const Tensor& input, const std::vector<int64_t>& normalized_shape,
                const OptionalTensor& weight, std::optional<double> eps) {
  return std::get<0>(
      keeping_errors([&] { return ops::rms_norm_forward(input, normalized_shape, weight, eps); }));
}

std::tuple<Tensor, Tensor> add_rms_norm(const Tensor& input, const Tensor& residual,
                                        const std::vector<int64_t>& normalized_shape,
                                        const OptionalTensor& weight, std::optional<double> eps) {
  const auto [output, sum, rstd] = keeping_errors(
      [&] { return ops::add_rms_norm_forward(input, residual, normalized_shape, weight, eps); });
  return {output, sum};
}

Tensor group_norm(const Tensor& input, int64_t num_groups, const OptionalTensor& weight,
                  const OptionalTensor& bias, double eps) {
  return std::get<0>(keeping_errors(
      [&] { return ops::group_norm_forward(input, num_groups, weight, bias, eps); }));
}

Tensor instance_norm(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                     double eps) {
  return std::get<0>(keeping_errors(
      [&] { return ops::group_norm_forward(input, std::nullopt, weight, bias, eps); }));
}

Tensor batch_norm(const Tensor& input, const OptionalTensor& mean, const OptionalTensor& var,
                  const OptionalTensor& weight, const OptionalTensor& bias, double eps) {
  return std::get<0>(
      keeping_errors([&] { return ops::batch_norm_forward(input, mean, var, weight, bias, eps); }));
}

}  // namespace normkernels
