// The sums of cpu/statistics.h over contiguous elements.
#pragma once

#include "cpu/isa/pack.h"
#include "cpu/statistics.h"

namespace normkernels::cpu::OPFORGE_ISA {

// A lane adds up this many terms before they move on to a double, so errors do not grow with size.
constexpr int64_t kTermsPerLane = 64;

NK_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// Sums that a kernel does not read are not computed.
template <class R>
struct PackSums {
  Pack<R> deviation, product, grad;

  NK_INLINE void add(Pack<R> d, Pack<R> g) {
    deviation = deviation + d;
    product = fma(g, d, product);
    grad = grad + g;
  }
};

// Calls add(sums, index, lanes) for each pack of `count` elements, and adds up the lanes.
template <class R, class All = Whole, class Add>
NK_INLINE Sums sum_packs(int64_t count, Add add) {
  constexpr int64_t kBlock = kTermsPerLane * Pack<R>::kLanes;
  Sums totals{};
  for (int64_t start = 0; start < count; start += kBlock) {
    PackSums<R> sums;
    for_packs<R, All>(least(count - start, kBlock),
                      [&](int64_t i, auto lanes) NK_LAMBDA { add(sums, start + i, lanes); });
    totals.deviation += add_lanes(sums.deviation);
    totals.product += add_lanes(sums.product);
    totals.grad += add_lanes(sums.grad);
  }
  return totals;
}

}  // namespace normkernels::cpu::OPFORGE_ISA
