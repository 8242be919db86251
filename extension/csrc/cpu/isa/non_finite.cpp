#include "cpu/isa/non_finite.h"

#include "cpu/loops.h"

namespace normkernels::cpu::OPFORGE_ISA {
namespace {

template <class T, class R = Real<T>>
void mark(const Tile& tile, const T* data, R* marks) {
  for (int64_t run = 0; run < tile.runs; ++run) {
    const T* start = data + tile.offset + run * tile.run_stride;
    if (tile.channel_stride == 1) {
      for_packs<R>(tile.channels, [&](int64_t c, auto lanes) NK_LAMBDA {
        store(marks + c, fma(load(start + c, lanes), R(0), load(marks + c, lanes)), lanes);
      });
      continue;
    }
    for (int64_t c = 0; c < tile.channels; ++c) {
      if (marks[c] == 0 && has_non_finite(start + c * tile.channel_stride, tile.length)) {
        marks[c] = __builtin_nanf("");
      }
    }
  }
}

}  // namespace

void mark_non_finite(DType type, const Tile& tile, const void* data, void* marks) {
  with_type(type, [&](auto element) {
    using T = decltype(element);
    mark(tile, static_cast<const T*>(data), static_cast<Real<T>*>(marks));
  });
}

}  // namespace normkernels::cpu::OPFORGE_ISA
