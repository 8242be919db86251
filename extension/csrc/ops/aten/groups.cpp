// ATen's group_norm. Its statistics have the parameters' type.
#include <normkernels/kernels.h>

#include "ops/aten/conventions.h"
#include "ops/aten/operators.h"
#include "ops/native/layout.h"

namespace normkernels::aten {
namespace {

Tensor checked_input(const Tensor& input, int64_t batch, int64_t channels, int64_t spatial) {
  require_elements(input);
  const Sizes sizes = input.sizes();
  require(sizes.size() >= 2 && sizes[0] == batch && sizes[1] == channels &&
          input.numel() / batch / channels == spatial);
  const bool channels_last = backend::kIsCpu && suggests_channels_last(input);
  // Versions of ATen differ on the other inputs: some refuse them, and some keep their strides.
  if (is_dense(input, channels_last)) {
    require(input.strides().equals(dense_strides(sizes, channels_last)));
  }
  return with_layout(input, channels_last);
}

}  // namespace

Triple group_norm(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                  int64_t batch, int64_t channels, int64_t spatial, int64_t groups, double eps) {
  const Tensor data = checked_input(input, batch, channels, spatial);
  const ScalarType type = parameter_type(input, {&weight, &bias});
  require(backend::kIsCpu || type == input.scalar_type());
  auto [output, mean, rstd, var] = backend::group_norm_forward(data, groups, weight, bias, eps);
  return {std::move(output), with_type(mean, type), with_type(rstd, type)};
}

Triple group_norm_backward(const Tensor& grad_output, const Tensor& input, const Tensor& mean,
                           const Tensor& rstd, const OptionalTensor& weight, int64_t batch,
                           int64_t channels, int64_t spatial, int64_t groups,
                           std::array<bool, 3> mask) {
  const Tensor data = checked_input(input, batch, channels, spatial);
  // ATen passes no bias. The native operator wants only its shape and type, which are the weight's.
  return backend::group_norm_backward(grad_output, data, groups, weight, weight,
                                      widened(mean, input), widened(rstd, input), mask);
}

}  // namespace normkernels::aten
