// ATen's layer_norm and rms_norm. Their statistics keep the normalized dimensions, with size 1.
#include <memory>

#include "ops/aten/conventions.h"
#include "ops/aten/operators.h"
#include "ops/native/layout.h"
#include "ops/native/rows.h"

namespace normkernels::aten {
namespace {

Dims saved_shape(Sizes rows, Sizes normalized) {
  Dims shape(rows.size() + normalized.size());
  for (size_t dim = 0; dim < rows.size() + normalized.size(); ++dim) {
    shape[dim] = dim < rows.size() ? rows[dim] : 1;
  }
  return shape;
}

// On the CPU, ATen's rms_norm is elementwise arithmetic, made contiguous unless it is
// channels-last. Where the arithmetic's result already counts as contiguous, a dimension of size 1
// keeps whatever place it had among the input's strides.
bool has_plain_rms_strides(const Tensor& input) {
  const Sizes sizes = input.sizes(), strides = input.strides();
  bool is_in_order = true, is_transposed = false, has_size_one = false;
  int64_t extent = 1, inner_stride = 0;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    is_in_order &= strides[dim] >= extent;
    extent = strides[dim] * sizes[dim];
    has_size_one |= sizes[dim] == 1;
    if (sizes[dim] == 1) continue;
    is_transposed |= 0 < strides[dim] && strides[dim] < inner_stride;
    inner_stride = strides[dim];
  }
  return (is_in_order || is_transposed || !has_size_one) && !suggests_channels_last(input);
}

}  // namespace

Triple layer_norm(const Tensor& input, const Shape& normalized_shape, const OptionalTensor& weight,
                  const OptionalTensor& bias, double eps) {
  require_elements(input);
  Call call("aten::native_layer_norm", input);
  RowForward problem{};
  auto [output, rows] =
      prepare_layer_norm(call, problem, input, normalized_shape, weight, bias, eps);
  require(backend::kIsCpu || problem.types.params == problem.types.data);
  const Dims shape = saved_shape(rows, normalized_shape);
#ifndef USE_CUDA
  // On the CPU, the statistics have the parameters' type.
  if (const DType type = problem.types.params; type == DType::bfloat16 || type == DType::float16) {
    const std::unique_ptr<float[]> statistics(new float[2 * problem.rows]);
    problem.mean = statistics.get();
    problem.rstd = statistics.get() + problem.rows;
    call.run(problem, {});
    const auto narrowed = [&](const void* values) {
      void* address = nullptr;
      Tensor result = call.new_parameter(address, shape, true);
      cpu::convert(DType::float32, values, type, address, problem.rows);
      return result;
    };
    return {std::move(output), narrowed(problem.mean), narrowed(problem.rstd)};
  }
#endif
  Tensor mean = call.new_statistic(problem.mean, shape);
  Tensor rstd = call.new_statistic(problem.rstd, shape);
  call.run(problem, {});
  return {std::move(output), std::move(mean), std::move(rstd)};
}

Triple layer_norm_backward(const Tensor& grad_output, const Tensor& input,
                           const Shape& normalized_shape, const Tensor& mean, const Tensor& rstd,
                           const OptionalTensor& weight, const OptionalTensor& bias,
                           std::array<bool, 3> mask) {
  require_elements(input);
  Call call("aten::native_layer_norm_backward", input);
  RowBackward problem{};
  const Dims shape = saved_shape(split(call, input, normalized_shape, problem), normalized_shape);
  const OptionalTensor means = widened(mean, input), rstds = widened(rstd, input);
  problem.centered = true;
  problem.mean = call.statistic("mean", means, shape);
  problem.rstd = call.statistic("rstd", rstds, shape);
  return run_backward(call, problem, grad_output, input, weight, bias, normalized_shape, mask);
}

Pair rms_norm(const Tensor& input, const Shape& normalized_shape, const OptionalTensor& weight,
              std::optional<double> eps) {
  require_elements(input);
  Call call("aten::_fused_rms_norm", input);
  require(backend::kIsCpu ? has_plain_rms_strides(input)
                          : parameter_type(input, {&weight}) == input.scalar_type());
  RowForward problem{};
  auto [output, rows] = prepare_rms_norm(call, problem, input, normalized_shape, weight, eps);
  Tensor rstd = call.new_statistic(problem.rstd, saved_shape(rows, normalized_shape));
  call.run(problem, {});
  return {std::move(output), std::move(rstd)};
}

Pair rms_norm_backward(const Tensor& grad_output, const Tensor& input,
                       const Shape& normalized_shape, const Tensor& rstd,
                       const OptionalTensor& weight, std::array<bool, 2> mask) {
  require_elements(input);
  Call call("aten::_fused_rms_norm_backward", input);
  RowBackward problem{};
  const Dims shape = saved_shape(split(call, input, normalized_shape, problem), normalized_shape);
  problem.rstd = call.statistic("rstd", rstd, shape);
  const auto gradients = run_backward(call, problem, grad_output, input, weight, std::nullopt,
                                      normalized_shape, {mask[0], mask[1], false});
  return {std::get<0>(gradients), std::get<1>(gradients)};
}

}  // namespace normkernels::aten
