// layer_norm and rms_norm: the input is a matrix whose columns are its trailing dimensions.
#include <normkernels/kernels.h>

#include "ops/native/rows.h"

namespace normkernels {

std::tuple<Tensor, Tensor, Tensor> backend::layer_norm_forward(
    const Tensor& input, const std::vector<int64_t>& normalized_shape, const OptionalTensor& weight,
    const OptionalTensor& bias, double eps) {
  Call call("normkernels::layer_norm_forward", input);
  RowForward problem{};
  const auto [output, rows] =
      prepare_layer_norm(call, problem, input, normalized_shape, weight, bias, eps);
  Tensor mean = call.new_statistic(problem.mean, rows);
  Tensor rstd = call.new_statistic(problem.rstd, rows);
  call.run(problem, {&mean, &rstd});
  return {output, mean, rstd};
}

std::tuple<Tensor, Tensor, Tensor> backend::layer_norm_backward(
    const Tensor& grad_output, const Tensor& input, const std::vector<int64_t>& normalized_shape,
    const OptionalTensor& weight, const OptionalTensor& bias, const Tensor& mean,
    const Tensor& rstd, std::array<bool, 3> output_mask) {
  Call call("normkernels::layer_norm_backward", input);
  RowBackward problem{};
  const Sizes rows = split(call, input, normalized_shape, problem);
  problem.centered = true;
  problem.mean = call.statistic("mean", mean, rows);
  problem.rstd = call.statistic("rstd", rstd, rows);
  return run_backward(call, problem, grad_output, input, weight, bias, normalized_shape,
                      output_mask);
}

std::tuple<Tensor, Tensor> backend::rms_norm_forward(const Tensor& input,
                                                     const std::vector<int64_t>& normalized_shape,
                                                     const OptionalTensor& weight,
                                                     std::optional<double> eps) {
  Call call("normkernels::rms_norm_forward", input);
  RowForward problem{};
  const auto [output, rows] = prepare_rms_norm(call, problem, input, normalized_shape, weight, eps);
  Tensor rstd = call.new_statistic(problem.rstd, rows);
  call.run(problem, {&rstd});
  return {output, rstd};
}

std::tuple<Tensor, Tensor, Tensor> backend::add_rms_norm_forward(
    const Tensor& input, const Tensor& residual, const std::vector<int64_t>& normalized_shape,
    const OptionalTensor& weight, std::optional<double> eps) {
  Call call("normkernels::add_rms_norm_forward", input);
  RowForward problem{};
  const auto [output, rows] = prepare_rms_norm(call, problem, input, normalized_shape, weight, eps);
  problem.residual = call.data("residual", residual);
  if (std::exchange(problem.input_strides, nullptr)) problem.input = call.data("input", input);
  Tensor sum = call.new_data(problem.sum);
  Tensor rstd = call.new_statistic(problem.rstd, rows);
  call.run(problem, {&rstd});
  return {output, sum, rstd};
}

std::tuple<Tensor, Tensor> backend::rms_norm_backward(
    const Tensor& grad_output, const OptionalTensor& grad_sum, const Tensor& input,
    const std::vector<int64_t>& normalized_shape, const OptionalTensor& weight, const Tensor& rstd,
    std::array<bool, 2> output_mask) {
  Call call("normkernels::rms_norm_backward", input);
  RowBackward problem{};
  const Sizes rows = split(call, input, normalized_shape, problem);
  problem.grad_sum = call.data("grad_sum", grad_sum);
  problem.rstd = call.statistic("rstd", rstd, rows);
  const auto gradients = run_backward(call, problem, grad_output, input, weight, std::nullopt,
                                      normalized_shape, {output_mask[0], output_mask[1], false});
  return {std::get<0>(gradients), std::get<1>(gradients)};
}

#ifndef USE_CUDA
Tensor cpu::normalize_rows_only(const Tensor& input, const std::vector<int64_t>& normalized_shape,
                                const OptionalTensor& weight, const OptionalTensor& bias,
                                std::optional<double> eps, bool centered) {
  Call call(centered ? "normkernels::layer_norm" : "normkernels::rms_norm", input);
  call.that(centered ? eps.has_value() : !bias, "layer_norm needs eps, and rms_norm has no bias");
  RowForward problem{};
  auto [output, rows] =
      centered ? prepare_layer_norm(call, problem, input, normalized_shape, weight, bias, *eps)
               : prepare_rms_norm(call, problem, input, normalized_shape, weight, eps);
  call.run(problem, {});
  return output;
}
#endif

}  // namespace normkernels
