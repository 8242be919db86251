// The CUDA launchers. They enqueue work on the current device, never synchronize, and throw
// std::runtime_error when a launch fails. This header needs no CUDA or torch header.
#pragma once

#include <cstddef>

#include "kernels/problems.h"

namespace normkernels::cuda {

struct Context {
  void* stream;  // a cudaStream_t
  // Device memory, aligned to 16 bytes, that stays valid for the work that `run` enqueues.
  void* (*allocate)(void* state, size_t bytes);
  void* allocator_state;
};

void run(const RowForward& problem, const Context& context);
void run(const RowBackward& problem, const Context& context);
void run(const GroupForward& problem, const Context& context);
void run(const GroupBackward& problem, const Context& context);
void run(const BatchForward& problem, const Context& context);
void run(const BatchBackward& problem, const Context& context);
void run(const QuantizedBatchForward& problem, const Context& context);

}  // namespace normkernels::cuda
