// Enqueues a problem on the current stream of its input's device.
#pragma once

#include <opforge/cuda.h>
#include <torch/csrc/stable/ops.h>

#include <vector>

#include "kernels/cuda.h"

namespace normkernels::cuda {

constexpr bool kIsCpu = false;

inline bool serves(const torch::stable::Tensor& tensor) { return tensor.is_cuda(); }

inline void convert(const torch::stable::Tensor& from, torch::stable::Tensor& to) {
  torch::stable::copy_(to, from);
}

// Torch's allocator reuses memory in stream order, so scratch may be released once the work that
// needs it is enqueued. The same allocator keeps it alive in a captured CUDA graph.
struct Scratch {
  const torch::stable::Tensor& input;
  std::vector<torch::stable::Tensor> blocks;

  static void* allocate(void* state, size_t bytes) {
    auto& self = *static_cast<Scratch*>(state);
    self.blocks.push_back(
        opforge::empty(self.input, {static_cast<int64_t>(bytes)}, opforge::ScalarType::Byte));
    return self.blocks.back().mutable_data_ptr();
  }
};

template <typename Problem>
void launch(const Problem& problem, const torch::stable::Tensor& input) {
  const opforge::CudaGuard guard(input);
  Scratch scratch{input, {}};
  run(problem, Context{guard.stream(), Scratch::allocate, &scratch});
}

}  // namespace normkernels::cuda
