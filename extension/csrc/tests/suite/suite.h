// Checks any backend's kernels against the formulas, on host buffers.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/problems.h"

namespace normkernels::testing {

using Problem = std::variant<RowForward, RowBackward, GroupForward, GroupBackward, BatchForward,
                             BatchBackward, QuantizedBatchForward>;

struct Rows {
  int64_t rows, cols;
};

// Run in both layouts, as group, batch and quantized batch norm.
struct Features {
  int64_t batch, channels, spatial, groups;
};

struct Backend {
  // Computes the problem. Each one is given twice, and both results must have the same bytes.
  std::function<void(const Problem&)> run;
  // Shapes that reach this backend's own thresholds, run after the common ones.
  std::vector<Rows> rows;
  std::vector<Features> features;
};

// Runs the cases whose name, such as "group/2x6x35g3/channels_last/float32/huge/weight,dx",
// contains every one of `filters`. Returns an exit status; running no case is a failure.
int run_suite(const Backend& backend, const std::vector<std::string>& filters);

}  // namespace normkernels::testing
