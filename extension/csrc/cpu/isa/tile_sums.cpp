#include "cpu/isa/summation.h"
#include "cpu/loops.h"

namespace normkernels::cpu::OPFORGE_ISA {
namespace {

// `x` and `dy` point at the tile; forward, `dy` is not read.
template <bool kBackward, class T, class R = Real<T>>
void sum_along_planes(const Tile tile, const T* x, const T* dy, const R* shifts,
                      const ChannelSums totals) {
  constexpr int64_t kBlock = kTermsPerLane * Pack<R>::kLanes;
  for (int64_t channel = 0; channel < tile.channels; ++channel) {
    const Pack<R> shift = shifts[channel];
    // Short runs share a block, so that lanes are not added up after each.
    PackSums<R> sums;
    int64_t held = 0;
    for (int64_t run = 0; run < tile.runs; ++run) {
      const int64_t begin = run * tile.run_stride + channel * tile.channel_stride;
      for (int64_t start = begin, end = begin + tile.length; start < end; start += kBlock) {
        const int64_t count = end - start < kBlock ? end - start : kBlock;
        for_packs<R>(count, [&](int64_t i, auto lanes) NK_LAMBDA {
          prefetch(x + start + i);
          if (kBackward) prefetch(dy + start + i);
          const Pack<R> d = existing(load(x + start + i, lanes) - shift, lanes);
          sums.add(d, kBackward ? load(dy + start + i, lanes) : d);
        });
        held += count + Pack<R>::kLanes;
        if (held < kBlock / 2 && (run + 1 < tile.runs || start + count < end)) continue;
        totals.deviation[channel] += add_lanes(sums.deviation);
        totals.product[channel] += add_lanes(sums.product);
        if (kBackward) totals.grad[channel] += add_lanes(sums.grad);
        sums = {};
        held = 0;
      }
    }
  }
}

// Goes down a few runs at a time with the sums of one pack of channels in registers.
template <bool kBackward, class T, class R = Real<T>>
void sum_across_channels(const Tile tile, const T* x, const T* dy, const R* shifts,
                         const ChannelSums totals) {
  constexpr int64_t kRuns = 16;
  for (int64_t first = 0; first < tile.runs; first += kRuns) {
    const int64_t last = first + kRuns < tile.runs ? first + kRuns : tile.runs;
    for_packs<R>(tile.channels, [&](int64_t channel, auto lanes) NK_LAMBDA {
      const Pack<R> shift = load(shifts + channel, lanes);
      PackSums<R> sums;
      for (int64_t run = first; run < last; ++run) {
        const int64_t i = run * tile.run_stride + channel;
        prefetch(x + i, kRuns * tile.run_stride);
        if (kBackward) prefetch(dy + i, kRuns * tile.run_stride);
        const Pack<R> d = load(x + i, lanes) - shift;
        sums.add(d, kBackward ? load(dy + i, lanes) : d);
      }
      add_to(totals.deviation + channel, sums.deviation, lanes);
      add_to(totals.product + channel, sums.product, lanes);
      if (kBackward) add_to(totals.grad + channel, sums.grad, lanes);
    });
  }
}

template <bool kBackward, class T>
void sum(const Tile& tile, const void* input, const void* grad, const void* shift,
         const ChannelSums& totals) {
  const T* x = static_cast<const T*>(input) + tile.offset;
  const T* dy = kBackward ? static_cast<const T*>(grad) + tile.offset : nullptr;
  (tile.channel_stride == 1
       ? sum_across_channels<kBackward, T>
       : sum_along_planes<kBackward, T>)(tile, x, dy, static_cast<const Real<T>*>(shift), totals);
}

}  // namespace

void sum_tile(DType type, const Tile& tile, const void* input, const void* grad, const void* shift,
              const ChannelSums& sums) {
  with_type(type, [&](auto element) {
    using T = decltype(element);
    (grad ? sum<true, T> : sum<false, T>)(tile, input, grad, shift, sums);
  });
}

}  // namespace normkernels::cpu::OPFORGE_ISA
