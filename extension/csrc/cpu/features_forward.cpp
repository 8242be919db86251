// group_norm, instance_norm and batch_norm in training, forward. They differ only in their Layout.
#include <cmath>

#include "cpu/evaluation.h"
#include "cpu/tiling.h"
#include "cpu/wide.h"

namespace normkernels::cpu {
namespace {

template <class R>
class Forward {
 public:
  Forward(const GroupForward& problem, const Layout& layout, const Context& context)
      : problem_(problem),
        layout_(layout),
        tiling_(layout, context),
        weight_(problem.types.params, problem.weight, layout.channels, 1),
        bias_(problem.types.params, problem.bias, layout.channels, 0),
        sums_(tiling_.make_sums()),
        moments_(1, tiling_.tile_channels(), tiling_.workers()),
        reals_(kArrays, tiling_.tile_channels(), tiling_.workers()),
        is_wide_(1, tiling_.tile_channels(), tiling_.workers()),
        transposes_(problem.contiguous_output && layout.runs > 1) {}

  void run() const {
    tiling_.for_jobs([&](const Job& job) {
      measure(job);
      normalize(job);
    });
  }

 private:
  // A worker's arrays: the first has an entry for each set, the others for each channel.
  enum Array { kSetShift, kShift, kSlope, kOffset, kMarks, kArrays };

  R* array(const Job& job, Array which) const { return reals_.of(job.worker, which); }

  void measure(const Job& job) const {
    Tile tile = job.tile;
    if (tile.length > 1) {  // the planes of a group are summed as one
      tile.channels = job.sets;
      tile.channel_stride = tile.length = tile.length * layout_.width;
    }
    std::fill_n(array(job, kSetShift), job.sets, 0);

    // A glance at a few elements nearly always gives a shift that spares a second pass.
    Tile glance = tile;
    glance.runs = std::min<int64_t>(tile.runs, 16);
    glance.run_stride *= std::max<int64_t>(tile.runs / 17, 1);
    glance.length = std::min<int64_t>(tile.length, 32);
    if (32 * glance.runs * glance.length <= tile.runs * tile.length) {
      measure_once(job, glance, false);
      move_shifts(job);
    }
    for (int pass = 1; !measure_once(job, tile, true) && pass < kMostPasses; ++pass) {
      move_shifts(job);
    }
  }

  // Returns whether every shift was good enough.
  bool measure_once(const Job& job, const Tile& tile, bool split) const {
    const int64_t width = tile.channels / job.sets;
    const R* set_shift = array(job, kSetShift);
    R* shift = array(job, kShift);
    for (int64_t set = 0; width > 1 && set < job.sets; ++set) {
      std::fill_n(shift + set * width, width, set_shift[set]);
    }
    const ChannelSums sums =
        tiling_.sum(sums_, job.worker, problem_.types.data, tile,
                    {problem_.input, nullptr, width > 1 ? shift : set_shift}, split);
    const double inverse_count = 1.0 / (tile.runs * width * tile.length);
    Moments* moments = moments_.of(job.worker);
    bool good = true;
    for (int64_t set = 0; set < job.sets; ++set) {
      Wide<R> deviation = 0, product = 0;
      for (int64_t c = set * width; c < (set + 1) * width; ++c) {
        deviation += sums.deviation[c];
        product += sums.product[c];
      }
      moments[set] = moments_of({double(deviation), double(product), 0}, inverse_count);
      good &= !needs_better_shift(moments[set]);
    }
    return good;
  }

  void move_shifts(const Job& job) const {
    R* set_shift = array(job, kSetShift);
    for (int64_t set = 0; set < job.sets; ++set)
      set_shift[set] += moments_.of(job.worker)[set].rest;
  }

  void save(int64_t set, const wide::Measured& measured) const {
    static_cast<R*>(problem_.mean)[set] = measured.mean;
    static_cast<R*>(problem_.rstd)[set] = measured.rstd;
    if (problem_.var) static_cast<R*>(problem_.var)[set] = measured.var;
  }

  void normalize(const Job& job) const {
    const DType type = problem_.types.data;
    const int64_t width = layout_.width;
    const R *weight = weight_.data() + job.first_channel, *bias = bias_.data() + job.first_channel;
    const Moments* moments = moments_.of(job.worker);
    R *shift = array(job, kShift), *slope = array(job, kSlope), *offset = array(job, kOffset);
    bool* is_wide = is_wide_.of(job.worker);
    for (int64_t set = 0; set < job.sets; ++set) {
      const R set_shift = array(job, kSetShift)[set], rest = moments[set].rest;
      const R rstd = 1 / std::sqrt(moments[set].var + problem_.eps);
      for (int64_t c = set * width; c < (set + 1) * width; ++c) {
        shift[c] = set_shift;
        slope[c] = rstd * weight[c];
        offset[c] = bias[c] - rest * slope[c];
      }
      save(job.first_set + set, {set_shift + moments[set].rest, moments[set].var, rstd});
      is_wide[set] = !is_ordinary<R>(rstd);
    }
    const ChannelMap map{problem_.input, nullptr, shift, slope, offset, nullptr, problem_.output};
    transposes_ ? map_to_planes(job, map) : tiling_.map(type, job.tile, map);

    job.clear_non_finite(type, problem_.input, array(job, kMarks), is_wide);
    for (int64_t set = 0; set < job.sets; ++set) {
      if (!is_wide[set]) continue;
      wide::Set<R> elements{type, job.tile_of(set), wide::Statistics::centered, problem_.input,
                            weight + set * width};
      if (transposes_) {  // its elements go to their places, and are normalized there
        const Tile tile = elements.tile;
        copy_to_planes(advanced(problem_.input, tile.offset, element_bytes(type)), tile);
        elements.tile = {in_planes(tile.offset), 1, 0, width, tile.runs, tile.runs};
        elements.input = problem_.output;
      }
      save(job.first_set + set,
           wide::normalize(elements, bias + set * width, problem_.eps, {}, problem_.output));
    }
  }

  // Where an element of channels-last input belongs in contiguous output.
  int64_t in_planes(int64_t index) const {
    const int64_t position = index / layout_.channels, channel = index % layout_.channels;
    const int64_t sample = position / layout_.runs;
    return (sample * layout_.channels + channel) * layout_.runs + position % layout_.runs;
  }

  // `values` are laid out as the tile's elements are.
  void copy_to_planes(const void* values, const Tile& tile) const {
    const DType type = problem_.types.data;
    void* planes = advanced(problem_.output, in_planes(tile.offset), element_bytes(type));
    const auto transpose = OPFORGE_ISA_SELECT(transpose);
    transpose(type, values, tile.run_stride, planes, layout_.runs, tile.runs, tile.channels);
  }

  // Maps a few positions at a time into the cache, and transposes them from there.
  void map_to_planes(const Job& job, const ChannelMap& map) const {
    const DType type = problem_.types.data;
    const int64_t bytes = element_bytes(type);
    const int64_t most = std::min(layout_.runs, transposed_run(type, layout_.channels));
    tiling_.for_splits(job.tile, [&](int64_t, const Tile& piece) {
      const Scratch<char> room(1, most * layout_.channels * bytes);
      for (int64_t run = 0; run < piece.runs; run += most) {
        Tile block = piece;
        block.runs = std::min(most, piece.runs - run);
        block.offset = 0;
        ChannelMap own = map;
        const int64_t start = piece.offset + run * piece.run_stride;
        own.input = advanced(map.input, start, bytes);
        own.output = room[0];
        OPFORGE_ISA_SELECT(map_tile)(type, block, own);
        block.offset = start;
        copy_to_planes(room[0], block);
      }
    });
  }

  const GroupForward problem_;
  const Layout layout_;
  const Tiling tiling_;
  const Reals<R> weight_, bias_;
  const Scratch<double> sums_;
  const Scratch<Moments> moments_;
  const Scratch<R> reals_;
  const Scratch<bool> is_wide_;
  const bool transposes_;
};

void forward(const GroupForward& problem, const Layout& layout, const Context& context) {
  if (problem.types.data == DType::float64) return Forward<double>(problem, layout, context).run();
  Forward<float>(problem, layout, context).run();
}

}  // namespace

void run(const GroupForward& problem, const Context& context) {
  forward(problem, Layout::of_groups(problem.shape, problem.groups), context);
}

void run(const BatchForward& p, const Context& context) {
  if (!p.training) return evaluate(p, context);
  forward({p.types, p.shape, p.shape.channels, p.eps, p.input, p.weight, p.bias, p.output, p.mean,
           p.rstd, p.var},
          Layout::of_batch(p.shape), context);
}

}  // namespace normkernels::cpu
