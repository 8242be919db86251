// The CPU kernels. They borrow the caller's threads and need no torch header.
#pragma once

#include <cstdint>

#include "kernels/problems.h"

namespace normkernels::cpu {

// The size of the processor's last-level cache, or a guess.
int64_t last_level_cache_bytes();

struct Context {
  using Task = void (*)(void* state, int64_t index);

  int threads;
  // Calls task(state, index) for each index in [0, count), in any order, and waits for all.
  void (*parallel_for)(int64_t count, Task task, void* state);
  int64_t cache_bytes = last_level_cache_bytes();
};

void run(const RowForward& problem, const Context& context);
void run(const RowBackward& problem, const Context& context);
void run(const GroupForward& problem, const Context& context);
void run(const GroupBackward& problem, const Context& context);
void run(const BatchForward& problem, const Context& context);
void run(const BatchBackward& problem, const Context& context);
void run(const QuantizedBatchForward& problem, const Context& context);

// From float32 to a 16-bit type, or back, on the calling thread.
void convert(DType from_type, const void* from, DType to_type, void* to, int64_t count);

}  // namespace normkernels::cpu
