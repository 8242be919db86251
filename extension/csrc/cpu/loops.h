// The vector loops in isa/, each on one thread. The files beside this one divide the work.
//
// "Real" arrays hold double for float64 data, and float otherwise.
#pragma once

#include <opforge/isa.h>

#include <cstdint>

#include "cpu/statistics.h"
#include "kernels/problems.h"

namespace normkernels::cpu {

// Element (run, channel, i) is at offset + run * run_stride + channel * channel_stride + i.
// With a channel stride of 1 (and so a length of 1), vectors go across the channels.
struct Tile {
  int64_t offset;
  int64_t runs, run_stride;
  int64_t channels, channel_stride;
  int64_t length;
};

// Two tiles of this size fit in a second-level cache, with their gradients.
constexpr int64_t kCachedElements = 1 << 16;

// Sums as one array each, indexed by a tile's channels.
struct ChannelSums {
  double *deviation, *product, *grad;
};

// output = (input - shift) * slope + offset + grad * gain, with real arrays indexed by a tile's
// channels. `grad` is optional.
struct ChannelMap {
  const void *input, *grad;
  const void *shift, *slope = nullptr, *offset = nullptr, *gain = nullptr;
  void* output = nullptr;
  bool streaming = false;
  bool is_large = false;  // the whole tensor, as in support.h, if its next tile is to be summed
};

// The result of a map on bytes is clamped to [least, most] and rounded; then zero is added.
struct ByteRange {
  float least, most;
  int32_t zero;
  bool is_signed;
};

struct RowRange {
  int64_t begin, end;
  bool streaming;
  int64_t input_stride = 0;  // from one row to the next; forward only
};

// A row's parameters, from arrange_reals.
struct Arranged {
  const void *weight, *bias;
};

// Between elements of `type` and reals.
OPFORGE_ISA_DECLARE(void to_reals(DType type, const void* from, void* to, int64_t count));
OPFORGE_ISA_DECLARE(void from_reals(DType type, const void* from, void* to, int64_t count));
// The reals in the order of the lanes that `type` is read into: `reals` itself, or else `room`,
// which only bfloat16 needs.
OPFORGE_ISA_DECLARE(const void* arrange_reals(DType type, const void* reals, float* room,
                                              int64_t count));

// to[column * to_stride + row] = from[row * from_stride + column]. The side with the longer stride
// is prefetched, for a next call that goes on where each of its runs ends.
OPFORGE_ISA_DECLARE(void transpose(DType type, const void* from, int64_t from_stride, void* to,
                                   int64_t to_stride, int64_t rows, int64_t columns));

// Makes NaN the real in `marks` of each of the tile's channels that holds a NaN or an infinity.
OPFORGE_ISA_DECLARE(void mark_non_finite(DType type, const Tile& tile, const void* data,
                                         void* marks));

// Here the parameters are real arrays, and never absent; nor is a bias when `centered`.
OPFORGE_ISA_DECLARE(void normalize_rows(const RowForward& problem, const Arranged& arranged,
                                        const RowRange& range));
// Likewise, and the parameter gradients are real arrays to add to.
OPFORGE_ISA_DECLARE(void differentiate_rows(const RowBackward& problem, const RowRange& range));

// Adds to `sums` those of the map's input and shift: the forward ones if it has no `grad`. If it
// has an output, that gets grad * gain in the same pass, and the deviations are not summed.
OPFORGE_ISA_DECLARE(void sum_tile(DType type, const Tile& tile, const ChannelMap& map,
                                  const ChannelSums& sums));
OPFORGE_ISA_DECLARE(void map_tile(DType type, const Tile& tile, const ChannelMap& map));
OPFORGE_ISA_DECLARE(void map_bytes(const Tile& tile, const ChannelMap& map,
                                   const ByteRange& range));

}  // namespace normkernels::cpu
