// What the operators of layer_norm and rms_norm share, ours and ATen's.
#pragma once

#include <limits>
#include <utility>

#include "ops/native/call.h"

namespace normkernels {

// Sets the problem's rows and columns, and returns the shape of one value per row.
template <typename Problem>
Sizes split(const Call& call, const Tensor& input, Sizes normalized, Problem& problem) {
  const Sizes sizes = input.sizes();
  if (normalized.empty()) call.fail("normalized_shape must not be empty");
  if (normalized.size() > sizes.size() ||
      !sizes.slice(sizes.size() - normalized.size()).equals(normalized)) {
    call.fail("normalized_shape ", to_string(normalized), " must be the end of the input's shape ",
              to_string(sizes));
  }
  if (const int64_t count = input.numel()) {
    problem.cols = 1;
    for (const int64_t size : normalized) problem.cols *= size;
    problem.rows = count / problem.cols;
  }
  return sizes.slice(0, sizes.size() - normalized.size());
}

// These fill in a problem, but for its statistics. They return its output, and the shape of one
// value per row.
inline std::pair<Tensor, Sizes> prepare_layer_norm(Call& call, RowForward& problem,
                                                   const Tensor& input, Sizes normalized,
                                                   const OptionalTensor& weight,
                                                   const OptionalTensor& bias, double eps) {
  const Sizes rows = split(call, input, normalized, problem);
  problem.centered = true;
  call.read_rows(problem, normalized.size());
  problem.weight = call.parameter("weight", weight, normalized);
  problem.bias = call.parameter("bias", bias, normalized);
  problem.types = call.types();
  problem.eps = eps;
  return {call.new_data(problem.output), rows};
}

inline std::pair<Tensor, Sizes> prepare_rms_norm(Call& call, RowForward& problem,
                                                 const Tensor& input, Sizes normalized,
                                                 const OptionalTensor& weight,
                                                 std::optional<double> eps) {
  const Sizes rows = split(call, input, normalized, problem);
  call.read_rows(problem, normalized.size());
  problem.weight = call.parameter("weight", weight, normalized);
  problem.types = call.types();
  // The default is torch's: the precision of the type that the arithmetic uses.
  const bool is_double = problem.types.data == DType::float64;
  problem.eps = eps.value_or(is_double ? std::numeric_limits<double>::epsilon()
                                       : std::numeric_limits<float>::epsilon());
  return {call.new_data(problem.output), rows};
}

}  // namespace normkernels
