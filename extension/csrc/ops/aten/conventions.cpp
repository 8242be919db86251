#include "ops/aten/conventions.h"

#include "ops/native/layout.h"

namespace normkernels::aten {

bool suggests_channels_last(const Tensor& tensor) {
  const Sizes sizes = tensor.sizes(), strides = tensor.strides();
  if ((sizes.size() != 4 && sizes.size() != 5) || strides[1] == 0) return false;
  int64_t extent = strides[1] * sizes[1];
  for (size_t dim = sizes.size() - 1; dim > 1; --dim) {
    if (strides[dim] < extent) return false;
    extent = strides[dim] * sizes[dim];
  }
  return strides[0] >= extent && extent != strides[1];
}

Tensor with_layout(const Tensor& input, bool channels_last) {
  if (is_channels_last(input) == channels_last) return input;
  require(!channels_last);
  return opforge::contiguous(input);
}

ScalarType parameter_type(const Tensor& input,
                          std::initializer_list<const OptionalTensor*> parameters) {
  for (const OptionalTensor* parameter : parameters) {
    if (*parameter) return (*parameter)->scalar_type();
  }
  return input.scalar_type();
}

Tensor with_type(const Tensor& statistic, ScalarType type) {
  if (statistic.scalar_type() == type) return statistic;
  Tensor result = opforge::empty(statistic, statistic.sizes(), type);
  backend::convert(statistic, result);
  return result;
}

Tensor widened(const Tensor& saved, const Tensor& input) {
  require(saved.defined());
  const ScalarType type = saved.scalar_type();
  if (type != ScalarType::Half && type != ScalarType::BFloat16) return saved;
  require(type == input.scalar_type() && backend::serves(saved) && saved.is_contiguous() &&
          saved.const_data_ptr() != nullptr);
  return with_type(saved, ScalarType::Float);
}

}  // namespace normkernels::aten
