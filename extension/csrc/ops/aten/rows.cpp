// ATen's layer_norm and rms_norm. Their statistics keep the normalized dimensions, with size 1.
#include <normkernels/kernels.h>

#include "ops/aten/conventions.h"
#include "ops/aten/operators.h"

namespace normkernels::aten {
namespace {

Shape saved_shape(Sizes rows, const Shape& normalized_shape) {
  Shape shape(rows.size() + normalized_shape.size(), 1);
  std::copy(rows.begin(), rows.end(), shape.begin());
  return shape;
}

Tensor row_statistic(const Tensor& saved, const Tensor& input, const Shape& normalized_shape) {
  const Sizes sizes = input.sizes();
  require(normalized_shape.size() <= sizes.size());
  const Sizes rows = sizes.slice(0, sizes.size() - normalized_shape.size());
  return from_saved(saved, saved_shape(rows, normalized_shape), rows, input);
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
  const ScalarType parameters = parameter_type(input, {&weight, &bias});
  require(backend::kIsCpu || parameters == input.scalar_type());
  auto [output, mean, rstd] =
      backend::layer_norm_forward(input, normalized_shape, weight, bias, eps);
  const Shape shape = saved_shape(mean.sizes(), normalized_shape);
  const ScalarType type = backend::kIsCpu ? parameters : mean.scalar_type();
  return {std::move(output), as_saved(mean, shape, type), as_saved(rstd, shape, type)};
}

Triple layer_norm_backward(const Tensor& grad_output, const Tensor& input,
                           const Shape& normalized_shape, const Tensor& mean, const Tensor& rstd,
                           const OptionalTensor& weight, const OptionalTensor& bias,
                           std::array<bool, 3> mask) {
  require_elements(input);
  return backend::layer_norm_backward(grad_output, input, normalized_shape, weight, bias,
                                      row_statistic(mean, input, normalized_shape),
                                      row_statistic(rstd, input, normalized_shape), mask);
}

Pair rms_norm(const Tensor& input, const Shape& normalized_shape, const OptionalTensor& weight,
              std::optional<double> eps) {
  require_elements(input);
  require(backend::kIsCpu ? has_plain_rms_strides(input)
                          : parameter_type(input, {&weight}) == input.scalar_type());
  auto [output, rstd] = backend::rms_norm_forward(input, normalized_shape, weight, eps);
  const Shape shape = saved_shape(rstd.sizes(), normalized_shape);
  return {std::move(output), as_saved(rstd, shape, rstd.scalar_type())};
}

Pair rms_norm_backward(const Tensor& grad_output, const Tensor& input,
                       const Shape& normalized_shape, const Tensor& rstd,
                       const OptionalTensor& weight, std::array<bool, 2> mask) {
  require_elements(input);
  return backend::rms_norm_backward(grad_output, std::nullopt, input, normalized_shape, weight,
                                    row_statistic(rstd, input, normalized_shape), mask);
}

}  // namespace normkernels::aten
