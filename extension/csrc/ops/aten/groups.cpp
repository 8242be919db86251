// ATen's group_norm. Its statistics have the parameters' type.
#include <normkernels/kernels.h>

#include <atomic>

#include "ops/aten/conventions.h"
#include "ops/aten/operators.h"
#include "ops/aten/original.h"
#include "ops/native/layout.h"

namespace normkernels::aten {
namespace {

// On a GPU, only newer releases of ATen do. The first channels-last input has that asked.
bool keeps_channels_last(const Tensor& like) {
  if (backend::kIsCpu) return true;
  // No static initializer: a thread that waited for it might hold the GIL, which the call needs.
  static std::atomic<int> known = -1;
  if (known < 0) {
    const int64_t sizes[] = {1, 2, 2, 2}, one = 1;
    Tensor sample =
        opforge::empty_strided(like, sizes, dense_strides(sizes, true), ScalarType::Float);
    const auto results = call_original<Tensor, Tensor, Tensor>(
        "native_group_norm", torch::stable::zero_(sample), OptionalTensor(), OptionalTensor(),
        sizes[0], sizes[1], sizes[2] * sizes[3], one, 1e-5);
    known = is_channels_last(std::get<0>(results));
  }
  return known;
}

Tensor checked_input(const Tensor& input, int64_t batch, int64_t channels, int64_t spatial) {
  require_elements(input);
  const Sizes sizes = input.sizes();
  require(sizes.size() >= 2 && sizes[0] == batch && sizes[1] == channels &&
          input.numel() / batch / channels == spatial);
  const bool channels_last = suggests_channels_last(input) && keeps_channels_last(input);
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
