#include "cpu/isa/summation.h"
#include "cpu/loops.h"

namespace normkernels::cpu::OPFORGE_ISA {
namespace {

template <class R>
NK_NOINLINE void add_to(double* __restrict totals, const R* terms, int64_t count) {
  for (int64_t i = 0; i < count; ++i) totals[i] += terms[i];
}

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
        const int64_t count = least(end - start, kBlock);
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

// Reads a few distant runs at a time, each in the order of memory. That shares the loads and stores
// of the sums; with many more, runs would compete for the same cache sets.
template <bool kBackward, class T, class R = Real<T>>
void sum_across_channels(const Tile tile, const T* x, const T* dy, const R* shifts,
                         const ChannelSums totals) {
  constexpr int64_t kStreams = 3, kStepsPerBlock = kTermsPerLane / kStreams, kChannels = 2048;
  const int64_t steps = (tile.runs + kStreams - 1) / kStreams;
  const int64_t hop = steps * tile.run_stride, end = tile.runs * tile.run_stride;
  alignas(64) R deviation[kChannels], product[kChannels], grad[kChannels];
  for (int64_t first = 0; first < tile.channels; first += kChannels) {
    const int64_t count = least(kChannels, tile.channels - first);
    for (int64_t step = 0; step < steps; ++step) {
      for_packs<R>(count, [&](int64_t c, auto lanes) NK_LAMBDA {
        const Pack<R> shift = load(shifts + first + c, lanes);
        PackSums<R> sums;
        if (step % kStepsPerBlock != 0) {
          sums = {load(deviation + c, Whole{}), load(product + c, Whole{}),
                  kBackward ? load(grad + c, Whole{}) : R(0)};
        }
        int64_t i = step * tile.run_stride + first + c;
        for (int stream = 0; stream < kStreams && i < end; ++stream, i += hop) {
          prefetch(x + i);
          if (kBackward) prefetch(dy + i);
          const Pack<R> d = load(x + i, lanes) - shift;
          sums.add(d, kBackward ? load(dy + i, lanes) : d);
        }
        store(deviation + c, sums.deviation, Whole{});
        store(product + c, sums.product, Whole{});
        if (kBackward) store(grad + c, sums.grad, Whole{});
      });
      if ((step + 1) % kStepsPerBlock != 0 && step + 1 < steps) continue;
      add_to(totals.deviation + first, deviation, count);
      add_to(totals.product + first, product, count);
      if (kBackward) add_to(totals.grad + first, grad, count);
    }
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
