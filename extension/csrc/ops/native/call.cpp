#include "ops/native/call.h"

#include <torch/csrc/stable/ops.h>

#include "ops/native/layout.h"

namespace normkernels {
namespace {

DType dtype_of(float) { return DType::float32; }
DType dtype_of(double) { return DType::float64; }
DType dtype_of(opforge::BFloat16) { return DType::bfloat16; }
DType dtype_of(opforge::Half) { return DType::float16; }

}  // namespace

Call::Call(const char* name, const Tensor& input) : Check(name), input_(input) {
  defined("input", input);
  that(backend::serves(input), "all tensors must be on the same device, but input is on another");
  data_type_ = input.scalar_type();
  sizes_ = input.sizes();
}

FeatureShape Call::as_features() {
  const Sizes sizes = input_.sizes();
  if (sizes.size() < 2) fail("input must be [batch, channels, ...], not ", to_string(sizes));
  channels_last_ = is_channels_last(input_);
  const int64_t count = input_.numel();
  return {sizes[0], sizes[1], count == 0 ? 0 : count / sizes[0] / sizes[1], channels_last_};
}

Types Call::types() const {
  const DType data = dispatch<float, double, opforge::BFloat16, opforge::Half>(
      "input", input_, [](auto zero) { return dtype_of(zero); });
  const bool is_mixed = parameter_type_.value_or(data_type_) != data_type_;
  return {data, is_mixed ? DType::float32 : data};
}

const void* Call::data(const char* name, const Tensor& tensor) {
  return read(name, tensor, data_type_, sizes_, channels_last_);
}

const void* Call::data(const char* name, const OptionalTensor& tensor) {
  return tensor ? data(name, *tensor) : nullptr;
}

void Call::read_rows(RowForward& problem, size_t column_dims) {
  if (backend::kIsCpu && input_.const_data_ptr() && !input_.is_contiguous()) {
    row_strides_ = row_strides(input_, column_dims);
  }
  problem.input = row_strides_ ? input_.const_data_ptr() : data("input", input_);
  problem.input_strides = row_strides_ ? &*row_strides_ : nullptr;
}

const void* Call::parameter(const char* name, const OptionalTensor& tensor, Sizes sizes) {
  if (!tensor) return nullptr;
  if (!parameter_type_) {
    const bool wide = tensor->defined() && tensor->scalar_type() == statistic_type();
    parameter_type_ = wide ? statistic_type() : data_type_;
  }
  return read(name, *tensor, *parameter_type_, sizes, false);
}

const void* Call::statistic(const char* name, const OptionalTensor& tensor, Sizes sizes) {
  return tensor ? read(name, *tensor, statistic_type(), sizes, false) : nullptr;
}

Tensor Call::new_data(void*& address, bool wanted) const {
  if (!wanted) return Tensor();
  Tensor result = allocate(data_type_, sizes_, channels_last_);
  address = result.mutable_data_ptr();
  return result;
}

Tensor Call::new_contiguous_data(void*& address) const {
  Tensor result = allocate(data_type_, sizes_, false);
  address = result.mutable_data_ptr();
  return result;
}

Tensor Call::new_parameter(void*& address, Sizes sizes, bool wanted) const {
  if (!wanted) return Tensor();
  Tensor result = allocate(parameter_type_.value_or(data_type_), sizes, false);
  address = result.mutable_data_ptr();
  return result;
}

Tensor Call::new_statistic(void*& address, Sizes sizes) const {
  Tensor result = allocate(statistic_type(), sizes, false);
  address = result.mutable_data_ptr();
  return result;
}

const void* Call::read(const char* name, const Tensor& tensor, ScalarType type, Sizes sizes,
                       bool channels_last) {
  if (&tensor != &input_) {
    same_device(name, tensor, input_);
    Check::type(name, tensor, type);
    shape(name, tensor, sizes);
  }
  const void* address = tensor.const_data_ptr();
  // Sharded training frees a parameter's storage and keeps its shape.
  if (address == nullptr && tensor.numel() != 0) fail(name, " has no storage");
  if (is_dense(tensor, channels_last)) return address;
  Tensor& copy = copies_.emplace_back(allocate(type, sizes, channels_last));
  torch::stable::copy_(copy, tensor);
  return copy.const_data_ptr();
}

Tensor Call::allocate(ScalarType type, Sizes sizes, bool channels_last) const {
  return opforge::empty_strided(input_, sizes, dense_strides(sizes, channels_last), type);
}

ScalarType Call::statistic_type() const {
  return data_type_ == ScalarType::Double ? ScalarType::Double : ScalarType::Float;
}

void Call::zero(std::initializer_list<Tensor*> tensors) {
  for (Tensor* tensor : tensors) {
    if (tensor->defined()) torch::stable::zero_(*tensor);
  }
}

}  // namespace normkernels
