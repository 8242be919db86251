// From tensors to a kernel's pointers. Every pointer that a kernel gets comes through here, with
// its device, type and shape checked.
#pragma once

#include <opforge/kernel.h>

#include <array>
#include <initializer_list>
#include <optional>
#include <tuple>
#include <vector>

#include "kernels/problems.h"
#include "ops/native/backend.h"

namespace normkernels {

using opforge::ScalarType;
using opforge::Sizes;
using opforge::Tensor;
using opforge::to_string;
using OptionalTensor = std::optional<Tensor>;

// One call of an operator. The input decides the device, the types and the layout of the rest.
class Call : public opforge::Check {
 public:
  Call(const char* name, const Tensor& input);

  // Reads the input as [batch, channels, ...] and keeps a channels-last layout. Comes first.
  FeatureShape as_features();
  // Comes after the parameters have been read.
  Types types() const;

  // Arguments. Each is checked, and copied if it is not dense; an absent one gives null.
  // `data` is like the input; parameters share one type, the input's or the statistics'.
  const void* data(const char* name, const Tensor& tensor);
  const void* data(const char* name, const OptionalTensor& tensor);
  // Sets the problem's input, which the CPU reads without a copy at most strides.
  void read_rows(RowForward& problem, size_t column_dims);
  const void* parameter(const char* name, const OptionalTensor& tensor, Sizes sizes);
  const void* statistic(const char* name, const OptionalTensor& tensor, Sizes sizes);

  // Results. Each stores its address in a field of the problem. One that is not wanted is
  // undefined.
  Tensor new_data(void*& address, bool wanted = true) const;
  Tensor new_contiguous_data(void*& address) const;
  Tensor new_parameter(void*& address, Sizes sizes, bool wanted) const;
  Tensor new_statistic(void*& address, Sizes sizes) const;

  // Kernels take no empty input. What they would have reduced it to is set to zero instead.
  template <typename Problem>
  void run(const Problem& problem, std::initializer_list<Tensor*> reductions) const {
    if (input_.numel() == 0) return zero(reductions);
    backend::launch(problem, input_);
  }

 private:
  const void* read(const char* name, const Tensor& tensor, ScalarType type, Sizes sizes,
                   bool channels_last);
  Tensor allocate(ScalarType type, Sizes sizes, bool channels_last) const;
  ScalarType statistic_type() const;
  static void zero(std::initializer_list<Tensor*> tensors);

  const Tensor& input_;
  ScalarType data_type_;
  Sizes sizes_;
  std::optional<ScalarType> parameter_type_;
  bool channels_last_ = false;
  std::optional<RowStrides> row_strides_;
  std::vector<Tensor> copies_;  // dense copies of arguments, alive until the kernel has them
};

// The part that all backward operators share. The problem arrives with its shape and statistics.
template <typename Problem>
std::tuple<Tensor, Tensor, Tensor> run_backward(Call& call, Problem& problem,
                                                const Tensor& grad_output, const Tensor& input,
                                                const OptionalTensor& weight,
                                                const OptionalTensor& bias, Sizes parameters,
                                                std::array<bool, 3> mask) {
  if ((mask[1] && !weight) || (mask[2] && !bias)) {
    call.fail("output_mask asks for the gradient of an absent parameter");
  }
  problem.grad_output = call.data("grad_output", grad_output);
  problem.input = call.data("input", input);
  problem.weight = call.parameter("weight", weight, parameters);
  call.parameter("bias", bias, parameters);  // only its type matters
  problem.types = call.types();
  Tensor grad_input = call.new_data(problem.grad_input, mask[0]);
  Tensor grad_weight = call.new_parameter(problem.grad_weight, parameters, mask[1]);
  Tensor grad_bias = call.new_parameter(problem.grad_bias, parameters, mask[2]);
  if (mask[0] || mask[1] || mask[2]) call.run(problem, {&grad_weight, &grad_bias});
  return {grad_input, grad_weight, grad_bias};
}

}  // namespace normkernels
