// group_norm, instance_norm and batch_norm, forward.
#include <cmath>
#include <limits>

#include "cpu/tiling.h"
#include "cpu/wide.h"

namespace normkernels::cpu {
namespace {

// Group norm is a batch norm in training, on another layout.
template <class R>
class Forward {
 public:
  Forward(const BatchForward& problem, const Layout& layout, const Context& context)
      : problem_(problem),
        layout_(layout),
        tiling_(layout, context),
        weight_(problem.types.params, problem.weight, layout.channels, 1),
        bias_(problem.types.params, problem.bias, layout.channels, 0),
        running_mean_(problem.types.params, problem.running_mean,
                      problem.training ? 0 : layout.channels, 0),
        running_var_(problem.types.params, problem.running_var,
                     problem.training ? 0 : layout.channels, 0),
        sums_(tiling_.make_sums()),
        moments_(tiling_.workers(), tiling_.tile_channels()),
        coefficients_(3 * tiling_.workers(), tiling_.tile_channels()) {}

  void run() const {
    tiling_.for_jobs([&](const Job& job) {
      problem_.training ? measure(job) : look_up(job);
      normalize(job);
    });
  }

 private:
  // Until normalize() overwrites it, each set's shift waits in the place of its mean.
  R* shifts(const Job& job) const { return static_cast<R*>(problem_.mean) + job.first_set; }

  void look_up(const Job& job) const {
    for (int64_t set = 0; set < job.sets; ++set) {
      shifts(job)[set] = running_mean_[job.first_set + set];
      moments_[job.worker][set] = {0, running_var_[job.first_set + set]};
    }
  }

  void measure(const Job& job) const {
    Tile tile = job.tile;
    if (tile.length > 1) {  // the planes of a group are summed as one
      tile.channels = job.sets;
      tile.channel_stride = tile.length = tile.length * layout_.width;
    }
    std::fill_n(shifts(job), job.sets, 0);

    // A glance at a few elements nearly always gives a shift that spares a second pass.
    Tile glance = tile;
    glance.runs = std::min<int64_t>(tile.runs, 16);
    glance.run_stride *= std::max<int64_t>(tile.runs / 17, 1);
    glance.length = std::min<int64_t>(tile.length, 32);
    if (16 * glance.runs * glance.length <= tile.runs * tile.length) {
      measure_once(job, glance, false);
      move_shifts(job);
    }
    for (int pass = 1; !measure_once(job, tile, true) && pass < kMostPasses; ++pass)
      move_shifts(job);
  }

  // Returns whether every shift was good enough.
  bool measure_once(const Job& job, const Tile& tile, bool split) const {
    const int64_t width = tile.channels / job.sets;
    R* shift = shifts(job);
    if (width > 1) {
      shift = coefficients_[3 * job.worker];
      for (int64_t set = 0; set < job.sets; ++set)
        std::fill_n(shift + set * width, width, shifts(job)[set]);
    }
    const ChannelSums sums = tiling_.sum(sums_, job.worker, problem_.types.data, tile,
                                         problem_.input, nullptr, shift, split);
    const double inverse_count = 1.0 / (tile.runs * width * tile.length);
    bool good = true;
    for (int64_t set = 0; set < job.sets; ++set) {
      Wide<R> deviation = 0, product = 0;
      for (int64_t c = set * width; c < (set + 1) * width; ++c) {
        deviation += sums.deviation[c];
        product += sums.product[c];
      }
      moments_[job.worker][set] =
          moments_of({double(deviation), double(product), 0}, inverse_count);
      good &= !needs_better_shift(moments_[job.worker][set]);
    }
    return good;
  }

  void move_shifts(const Job& job) const {
    for (int64_t set = 0; set < job.sets; ++set) shifts(job)[set] += moments_[job.worker][set].rest;
  }

  // A mean this large could overflow when it is subtracted.
  static bool is_ordinary_set(R mean, R rstd) {
    return is_ordinary<R>(rstd) && std::abs(mean) < std::numeric_limits<R>::max() * 0x1p-60;
  }

  void save(int64_t set, const wide::Measured& measured) const {
    static_cast<R*>(problem_.mean)[set] = measured.mean;
    static_cast<R*>(problem_.rstd)[set] = measured.rstd;
    if (problem_.var) static_cast<R*>(problem_.var)[set] = measured.var;
  }

  void normalize(const Job& job) const {
    const int64_t width = layout_.width;
    const R *weight = weight_.data() + job.first_channel, *bias = bias_.data() + job.first_channel;
    const Moments* moments = moments_[job.worker];
    R* shift = coefficients_[3 * job.worker];
    R* slope = coefficients_[3 * job.worker + 1];
    R* offset = coefficients_[3 * job.worker + 2];
    for (int64_t set = 0; set < job.sets; ++set) {
      const R set_shift = shifts(job)[set], rest = moments[set].rest;
      const R rstd = 1 / std::sqrt(moments[set].var + problem_.eps);
      for (int64_t c = set * width; c < (set + 1) * width; ++c) {
        shift[c] = set_shift;
        slope[c] = rstd * weight[c];
        offset[c] = bias[c] - rest * slope[c];
      }
      save(job.first_set + set, {set_shift + moments[set].rest, moments[set].var, rstd});
    }
    tiling_.map(problem_.types.data, job.tile,
                {problem_.input, nullptr, shift, slope, offset, nullptr, problem_.output, false});

    const R* mean = static_cast<R*>(problem_.mean) + job.first_set;
    const R* rstd = static_cast<R*>(problem_.rstd) + job.first_set;
    for (int64_t set = 0; set < job.sets; ++set) {
      if (is_ordinary_set(mean[set], rstd[set])) continue;
      const auto kind = problem_.training ? wide::Statistics::centered : wide::Statistics::given;
      const wide::Set<R> elements{problem_.types.data, job.tile_of(set), kind, problem_.input,
                                  weight + set * width};
      save(job.first_set + set, wide::normalize(elements, bias + set * width, problem_.eps,
                                                {mean[set], moments[set].var, 0}, problem_.output));
    }
  }

  const BatchForward problem_;
  const Layout layout_;
  const Tiling tiling_;
  const Reals<R> weight_, bias_, running_mean_, running_var_;
  const Scratch<double> sums_;
  const Scratch<Moments> moments_;
  const Scratch<R> coefficients_;
};

void forward(const BatchForward& problem, const Layout& layout, const Context& context) {
  if (problem.types.data == DType::float64) return Forward<double>(problem, layout, context).run();
  Forward<float>(problem, layout, context).run();
}

}  // namespace

void run(const BatchForward& problem, const Context& context) {
  forward(problem, Layout::of_batch(problem.shape), context);
}

void run(const GroupForward& p, const Context& context) {
  forward({p.types, p.shape, true, p.eps, p.input, p.weight, p.bias, nullptr, nullptr, p.output,
           p.mean, p.rstd, p.var},
          Layout::of_groups(p.shape, p.groups), context);
}

}  // namespace normkernels::cpu
