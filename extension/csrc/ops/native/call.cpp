#include "ops/native/call.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>

namespace normkernels {
namespace {

using torch::headeronly::toString;

std::vector<int64_t> dense_strides(Sizes sizes, bool channels_last) {
  std::vector<int64_t> strides(sizes.size());
  uint64_t step = 1;  // unsigned, as the other sizes of an empty tensor may multiply to anything
  const auto place = [&](size_t dim) {
    strides[dim] = static_cast<int64_t>(step);
    step *= std::max<int64_t>(sizes[dim], 1);
  };
  if (channels_last) place(1);
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (!(channels_last && dim == 1)) place(dim);
  }
  return strides;
}

bool is_dense(const Tensor& tensor, bool channels_last) {
  if (!channels_last) return tensor.is_contiguous();
  const Sizes sizes = tensor.sizes(), strides = tensor.strides();
  const std::vector<int64_t> dense = dense_strides(sizes, true);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && strides[dim] != dense[dim]) return false;
  }
  return true;
}

// The number by which torch's C interface knows a type.
int32_t type_code(ScalarType type) {
  return torch::stable::detail::to<int32_t>(torch::stable::detail::from(type));
}

}  // namespace

std::string to_string(Sizes sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

Call::Call(const char* name, const Tensor& input) : name_(name), input_(input) {
  check_device("input", input);
  data_type_ = input.scalar_type();
}

FeatureShape Call::as_features() {
  const Sizes sizes = input_.sizes();
  if (sizes.size() < 2) fail("input must be [batch, channels, ...], not ", to_string(sizes));
  channels_last_ =
      sizes.size() > 2 && sizes[1] > 1 && input_.stride(1) == 1 && !input_.is_contiguous();
  const int64_t count = input_.numel();
  return {sizes[0], sizes[1], count == 0 ? 0 : count / sizes[0] / sizes[1], channels_last_};
}

Types Call::types() const {
  const auto convert = [&](ScalarType type) {
    if (type == ScalarType::Float) return DType::float32;
    if (type == ScalarType::Double) return DType::float64;
    if (type == ScalarType::BFloat16) return DType::bfloat16;
    if (type == ScalarType::Half) return DType::float16;
    fail("input must be of type Float, Double, BFloat16 or Half, not ", toString(type));
  };
  return {convert(data_type_), convert(parameter_type_.value_or(data_type_))};
}

const void* Call::data(const char* name, const OptionalTensor& tensor) {
  return tensor ? read(name, *tensor, data_type_, input_.sizes(), channels_last_) : nullptr;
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
  Tensor result = allocate(data_type_, input_.sizes(), channels_last_);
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

void Call::check_device(const char* name, const Tensor& tensor) const {
  if (!tensor.defined()) fail(name, " must be a tensor, not None");
  if (!backend::serves(tensor) || tensor.get_device_index() != input_.get_device_index()) {
    fail("all tensors must be on the same device, but ", name, " is on another");
  }
}

const void* Call::read(const char* name, const Tensor& tensor, ScalarType type, Sizes sizes,
                       bool channels_last) {
  check_device(name, tensor);
  if (tensor.scalar_type() != type) {
    fail(name, " must be of type ", toString(type), ", not ", toString(tensor.scalar_type()));
  }
  if (!tensor.sizes().equals(sizes)) {
    fail(name, " must have shape ", to_string(sizes), ", not ", to_string(tensor.sizes()));
  }
  const void* address = tensor.const_data_ptr();
  // Sharded training frees a parameter's storage and keeps its shape.
  if (address == nullptr && tensor.numel() != 0) fail(name, " has no storage");
  if (is_dense(tensor, channels_last)) return address;
  Tensor& copy = copies_.emplace_back(allocate(type, sizes, channels_last));
  torch::stable::copy_(copy, tensor);
  return copy.const_data_ptr();
}

// Through the C interface: torch::stable::empty looks its operator up by name on every call.
Tensor Call::allocate(ScalarType type, Sizes sizes, bool channels_last) const {
  int32_t device_type = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(input_.get(), &device_type));
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(static_cast<int64_t>(sizes.size()), sizes.data(),
                               dense_strides(sizes, channels_last).data(), type_code(type),
                               device_type, input_.get_device_index(), &handle) != 0) {
    fail("out of memory for a ", toString(type), " tensor of shape ", to_string(sizes));
  }
  return Tensor(handle);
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
