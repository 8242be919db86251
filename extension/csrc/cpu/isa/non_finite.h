// Tells a NaN or an infinity in the data from an overflow of its sums, which needs cpu/wide.h.
#pragma once

#include "cpu/isa/pack.h"

namespace normkernels::cpu::OPFORGE_ISA {

template <class T, class R = Real<T>>
NK_NOINLINE bool has_non_finite(const T* values, int64_t count) {
  Pack<R> marks;
  for_packs<R, Unordered>(count, [&](int64_t i, auto lanes) NK_LAMBDA {
    marks = fma(load(values + i, lanes), R(0), marks);
  });
  return add_lanes(marks) != 0;
}

}  // namespace normkernels::cpu::OPFORGE_ISA
