// What ATen's normalization operators have in common: their layouts and their saved statistics.
#pragma once

#include <stdexcept>

#include "ops/native/call.h"

namespace normkernels::aten {

inline void require(bool holds) {
  if (!holds) throw std::runtime_error("this call is left to ATen");
}

// ATen's conventions for empty tensors differ between operators and between versions.
inline void require_elements(const Tensor& input) {
  require(input.defined() && input.numel() != 0);
}

// Whether torch takes the tensor for channels-last, going by the order of its strides.
bool suggests_channels_last(const Tensor& tensor);

// The input, or a copy of it, such that the native operators give their results in this layout.
Tensor with_layout(const Tensor& input, bool channels_last);

// The type of the first of these that is given, or else the input's.
ScalarType parameter_type(const Tensor& input,
                          std::initializer_list<const OptionalTensor*> parameters);

// One of our statistics, in the type in which ATen saves it.
Tensor with_type(const Tensor& statistic, ScalarType type);

// The reverse: a saved statistic, in float32 if it has the input's 16-bit type.
Tensor widened(const Tensor& saved, const Tensor& input);

}  // namespace normkernels::aten
