// The slow path, for a set whose squares or sums leave the range of the vector kernels' type R.
// It computes one element at a time in a wider type.
#pragma once

#include "cpu/loops.h"

namespace normkernels::cpu::wide {

enum class Statistics { centered, uncentered, given };

// One set. `weight`, `bias` and the parameter gradients are indexed by the tile's channels.
template <class R>
struct Set {
  DType type;
  Tile tile;
  Statistics statistics;
  const void* input;
  const R* weight;
};

struct Measured {
  double mean, var, rstd;
};

// Writes the output. `given` is read only with Statistics::given, and `bias` is optional.
template <class R>
Measured normalize(const Set<R>& set, const R* bias, double eps, Measured given, void* output);

// `grad_sum`, `grad_input`, `grad_weight` and `grad_bias` are optional; the last two are added to.
template <class R, class Total>
void differentiate(const Set<R>& set, R mean, R rstd, const void* grad_output, const void* grad_sum,
                   void* grad_input, Total* grad_weight, Total* grad_bias);

}  // namespace normkernels::cpu::wide
