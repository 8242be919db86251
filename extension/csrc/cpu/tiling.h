// Cuts a feature map into tiles of whole groups, to be summed and then mapped while in the cache.
#pragma once

#include "cpu/support.h"

namespace normkernels::cpu {

// Every feature map, in either layout, as [samples, runs, channels, length]. A set is `width`
// neighbouring channels of one sample.
struct Layout {
  int64_t samples, runs, channels, length, width;

  static Layout of_groups(const FeatureShape& shape, int64_t groups);
  static Layout of_batch(const FeatureShape& shape);
  // For a pass with no sums, whose tiles may as well follow each other in memory.
  static Layout of_map(const FeatureShape& shape);

  Tile tile(int64_t sample, int64_t first_channel, int64_t count) const;
  int64_t size() const { return samples * runs * channels * length; }
  int64_t set_size() const { return runs * width * length; }
};

struct Job {
  int64_t worker;
  Tile tile;
  int64_t first_channel, first_set, sets;

  // The elements of the tile's set number `set`.
  Tile tile_of(int64_t set) const;
  // Clears `flags` for each set that has a NaN or an infinity in `data`. `room` is for a real of
  // each channel.
  template <class R>
  void clear_non_finite(DType type, const void* data, R* room, bool* flags) const {
    if (std::find(flags, flags + sets, true) == flags + sets) return;
    std::fill_n(room, tile.channels, 0);
    OPFORGE_ISA_SELECT(mark_non_finite)(type, tile, data, room);
    const int64_t width = tile.channels / sets;
    for (int64_t c = 0; c < tile.channels; ++c) flags[c / width] &= room[c] == 0;
  }
};

// Either several workers each take whole tiles, or one goes through them and splits each.
class Tiling {
 public:
  Tiling(const Layout& layout, const Context& context);

  int64_t workers() const { return workers_; }
  int64_t tile_channels() const { return tile_channels_; }

  template <class Body>
  void for_jobs(Body body) const {
    in_parts(context_, tiles_, workers_, [&](int64_t worker, int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) body(job(worker, index));
    });
  }

  // Calls body(split, piece) for pieces that hold some of each channel of the tile.
  template <class Body>
  void for_splits(const Tile& tile, Body body) const {
    const bool by_runs = splits_runs();
    const int64_t extent = by_runs ? tile.runs : divide_up(tile.length, kSplitLength);
    in_parts(context_, extent, splits_, [&](int64_t split, int64_t begin, int64_t end) {
      Tile piece = tile;
      piece.offset += begin * (by_runs ? tile.run_stride : kSplitLength);
      if (by_runs) piece.runs = end - begin;
      if (!by_runs) piece.length = std::min(tile.length, end * kSplitLength) - begin * kSplitLength;
      body(split, piece);
    });
  }

  // Room for the sums of every worker or split.
  Scratch<double> make_sums() const { return {3, tile_channels_, workers_ * splits_}; }
  // Sums up each channel of `tile` in `scratch`, as sum_tile does.
  ChannelSums sum(const Scratch<double>& scratch, int64_t worker, DType type, const Tile& tile,
                  ChannelMap map, bool split = true) const;
  // `is_summed` says that each tile is summed before it is mapped.
  void map(DType type, const Tile& tile, ChannelMap map, bool is_summed = true) const;

 private:
  static constexpr int64_t kSplitLength = 64;  // keeps pieces aligned as their planes are

  bool splits_runs() const { return layout_.runs * kSplitLength >= layout_.length; }
  bool streams(DType type, const void* output) const;
  Job job(int64_t worker, int64_t index) const;

  Layout layout_;
  Context context_;
  int64_t tile_channels_, tiles_per_sample_, tiles_, workers_, splits_;
};

}  // namespace normkernels::cpu
