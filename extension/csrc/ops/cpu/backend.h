// Runs a problem on torch's own thread pool.
#pragma once

#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include "kernels/cpu.h"

namespace normkernels::cpu {

inline bool serves(const torch::stable::Tensor& tensor) { return tensor.is_cpu(); }

template <typename Problem>
void launch(const Problem& problem, const torch::stable::Tensor& /*input*/) {
  const auto parallel_for = [](int64_t count, Context::Task task, void* state) {
    torch::stable::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) task(state, index);
    });
  };
  run(problem, Context{static_cast<int>(torch::stable::get_num_threads()), parallel_for});
}

}  // namespace normkernels::cpu
