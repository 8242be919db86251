// The few spellings that differ, so that one set of kernels builds under both ABIs.
#pragma once

#include <operators_demo/kernels.h>
#include <torch/headeronly/util/Exception.h>

#ifdef TORCH_TARGET_VERSION
#include <torch/csrc/stable/ops.h>

using torch::headeronly::Layout, torch::headeronly::MemoryFormat, torch::headeronly::ScalarType;
using torch::stable::Device, torch::stable::Tensor, torch::stable::clone;
template <typename T>
using List = const std::vector<T>&;
using SymInt = int64_t;
using Text = const std::string&;
using OptionalText = const std::optional<std::string>&;
using OptionalInts = const std::optional<std::vector<int64_t>>&;
using OptionalTensors = const std::vector<std::optional<Tensor>>&;
#else
using at::Device, at::Layout, at::MemoryFormat, at::ScalarType, at::Tensor, c10::SymInt;
template <typename T>
using List = at::ArrayRef<T>;
using Text = std::string_view;
using OptionalText = std::optional<std::string_view>;
using OptionalInts = at::OptionalArrayRef<int64_t>;
using OptionalTensors = const c10::List<std::optional<Tensor>>&;
inline Tensor clone(const Tensor& tensor) { return tensor.clone(); }
#endif
