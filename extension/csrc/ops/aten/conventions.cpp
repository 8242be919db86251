#include "ops/aten/conventions.h"

#include "ops/native/layout.h"

namespace normkernels::aten {
namespace {

// `tensor` is contiguous.
Tensor recast(const Tensor& tensor, Sizes sizes, ScalarType type) {
  if (tensor.scalar_type() != type) {
    Tensor result = opforge::empty(tensor, sizes, type);
    backend::convert(tensor, result);
    return result;
  }
  if (tensor.sizes().equals(sizes)) return tensor;
  AtenTensorHandle alias = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch__reinterpret_tensor(
      tensor.get(), sizes.size(), sizes.data(), dense_strides(sizes, false).data(), 0, &alias));
  return Tensor(alias);
}

}  // namespace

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

Tensor as_saved(const Tensor& statistic, Sizes sizes, ScalarType type) {
  return recast(statistic, sizes, type);
}

Tensor from_saved(const Tensor& saved, Sizes saved_sizes, Sizes sizes, const Tensor& input) {
  require(saved.defined() && backend::serves(saved) && saved.sizes().equals(saved_sizes) &&
          saved.is_contiguous() && saved.const_data_ptr() != nullptr);
  const ScalarType type = saved.scalar_type();
  const bool is_narrow = type == ScalarType::Half || type == ScalarType::BFloat16;
  require(!is_narrow || type == input.scalar_type());
  return recast(saved, sizes, is_narrow ? ScalarType::Float : type);
}

}  // namespace normkernels::aten
