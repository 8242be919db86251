// group_norm and batch_norm: the input is [batch, channels, ...], with parameters per channel.
#include <normkernels/kernels.h>

#include <cmath>

#include "ops/native/call.h"

namespace normkernels {
namespace {

int64_t count_groups(const Call& call, std::optional<int64_t> num_groups, int64_t channels) {
  if (num_groups && (*num_groups <= 0 || channels % *num_groups != 0)) {
    call.fail("num_groups must be positive and divide the ", channels, " channels, not ",
              *num_groups);
  }
  return num_groups.value_or(channels);
}

// Without spatial dimensions both layouts are the same memory, and channels are what runs along it.
FeatureShape batch_shape(Call& call) {
  FeatureShape shape = call.as_features();
  shape.channels_last |= shape.spatial == 1;
  return shape;
}

void check_quantization(const Call& call, const char* name, bool is_signed, double scale,
                        int64_t zero_point) {
  if (!(scale > 0) || std::isinf(scale)) {
    call.fail(name, "_scale must be positive and finite, not ", scale);
  }
  const int64_t lowest = is_signed ? -128 : 0;
  if (zero_point < lowest || zero_point > lowest + 255) {
    call.fail(name, "_zero_point must be in [", lowest, ", ", lowest + 255, "], not ", zero_point);
  }
}

// The part that both forward operators share.
template <typename Problem>
std::tuple<Tensor, Tensor, Tensor, Tensor> run_forward(Call& call, Problem& problem,
                                                       const Tensor& input,
                                                       const OptionalTensor& weight,
                                                       const OptionalTensor& bias, Sizes statistics,
                                                       bool contiguous_output = false) {
  problem.input = call.data("input", input);
  problem.weight = call.parameter("weight", weight, {problem.shape.channels});
  problem.bias = call.parameter("bias", bias, {problem.shape.channels});
  problem.types = call.types();
  Tensor output =
      contiguous_output ? call.new_contiguous_data(problem.output) : call.new_data(problem.output);
  Tensor mean = call.new_statistic(problem.mean, statistics);
  Tensor rstd = call.new_statistic(problem.rstd, statistics);
  Tensor var = call.new_statistic(problem.var, statistics);
  call.run(problem, {&mean, &rstd, &var});
  return {output, mean, rstd, var};
}

}  // namespace

std::tuple<Tensor, Tensor, Tensor, Tensor> backend::group_norm_forward(
    const Tensor& input, std::optional<int64_t> num_groups, const OptionalTensor& weight,
    const OptionalTensor& bias, double eps) {
  Call call("normkernels::group_norm_forward", input);
  GroupForward problem{};
  problem.shape = call.as_features();
  problem.groups = count_groups(call, num_groups, problem.shape.channels);
  problem.eps = eps;
  return run_forward(call, problem, input, weight, bias, {problem.shape.batch, problem.groups});
}

std::tuple<Tensor, Tensor, Tensor> backend::group_norm_backward(
    const Tensor& grad_output, const Tensor& input, std::optional<int64_t> num_groups,
    const OptionalTensor& weight, const OptionalTensor& bias, const Tensor& mean,
    const Tensor& rstd, std::array<bool, 3> output_mask) {
  Call call("normkernels::group_norm_backward", input);
  GroupBackward problem{};
  problem.shape = call.as_features();
  problem.groups = count_groups(call, num_groups, problem.shape.channels);
  problem.mean = call.statistic("mean", mean, {problem.shape.batch, problem.groups});
  problem.rstd = call.statistic("rstd", rstd, {problem.shape.batch, problem.groups});
  return run_backward(call, problem, grad_output, input, weight, bias, {problem.shape.channels},
                      output_mask);
}

std::tuple<Tensor, Tensor, Tensor, Tensor> backend::batch_norm_forward(
    const Tensor& input, const OptionalTensor& running_mean, const OptionalTensor& running_var,
    const OptionalTensor& weight, const OptionalTensor& bias, double eps) {
  Call call("normkernels::batch_norm_forward", input);
  if (running_mean.has_value() != running_var.has_value()) {
    call.fail("running_mean and running_var must be given together");
  }
  BatchForward problem{};
  problem.shape = batch_shape(call);
  problem.training = !running_mean;
  problem.eps = eps;
  problem.running_mean = call.parameter("running_mean", running_mean, {problem.shape.channels});
  problem.running_var = call.parameter("running_var", running_var, {problem.shape.channels});
  return run_forward(call, problem, input, weight, bias, {problem.shape.channels});
}

std::tuple<Tensor, Tensor, Tensor> backend::batch_norm_backward(
    const Tensor& grad_output, const Tensor& input, const OptionalTensor& weight,
    const OptionalTensor& bias, const Tensor& mean, const Tensor& rstd, bool training,
    std::array<bool, 3> output_mask) {
  Call call("normkernels::batch_norm_backward", input);
  BatchBackward problem{};
  problem.shape = batch_shape(call);
  problem.training = training;
  problem.mean = call.statistic("mean", mean, {problem.shape.channels});
  problem.rstd = call.statistic("rstd", rstd, {problem.shape.channels});
  return run_backward(call, problem, grad_output, input, weight, bias, {problem.shape.channels},
                      output_mask);
}

#ifndef USE_CUDA
Tensor cpu::normalize_planes_only(const Tensor& input, const OptionalTensor& weight,
                                  const OptionalTensor& bias, double eps) {
  Call call("normkernels::instance_norm", input);
  GroupForward problem{};
  problem.shape = call.as_features();
  problem.groups = problem.shape.channels;
  problem.eps = eps;
  problem.contiguous_output = true;
  return std::get<0>(run_forward(call, problem, input, weight, bias,
                                 {problem.shape.batch, problem.groups}, problem.contiguous_output));
}
#endif

Tensor backend::quantized_batch_norm(const Tensor& input, double input_scale,
                                     int64_t input_zero_point, const OptionalTensor& weight,
                                     const OptionalTensor& bias, const Tensor& mean,
                                     const Tensor& var, double eps, double output_scale,
                                     int64_t output_zero_point, bool relu) {
  Call call("normkernels::quantized_batch_norm", input);
  const ScalarType type = input.scalar_type();
  if (type != ScalarType::Char && type != ScalarType::Byte) {
    call.fail("input must be of type int8 or uint8, not ", torch::headeronly::toString(type));
  }
  QuantizedBatchForward problem{};
  problem.shape = batch_shape(call);
  problem.is_signed = type == ScalarType::Char;
  problem.relu = relu;
  problem.eps = eps;
  check_quantization(call, "input", problem.is_signed, input_scale, input_zero_point);
  check_quantization(call, "output", problem.is_signed, output_scale, output_zero_point);
  problem.input_scale = input_scale;
  problem.output_scale = output_scale;
  problem.input_zero_point = static_cast<int32_t>(input_zero_point);
  problem.output_zero_point = static_cast<int32_t>(output_zero_point);
  const auto per_channel = [&](const char* name, const OptionalTensor& tensor) {
    return static_cast<const float*>(call.statistic(name, tensor, {problem.shape.channels}));
  };
  problem.input = call.data("input", input);
  problem.weight = per_channel("weight", weight);
  problem.bias = per_channel("bias", bias);
  problem.mean = per_channel("mean", mean);
  problem.var = per_channel("var", var);
  Tensor output = call.new_data(problem.output);
  call.run(problem, {});
  return output;
}

}  // namespace normkernels
