// group_norm, instance_norm and batch_norm, backward. They differ only in their Layout.
#include <cmath>

#include "cpu/tiling.h"
#include "cpu/wide.h"

namespace normkernels::cpu {
namespace {

template <class R>
class Backward {
 public:
  Backward(const BatchBackward& problem, const Layout& layout, const Context& context)
      : problem_(problem),
        layout_(layout),
        tiling_(layout, context),
        weight_(problem.types.params, problem.weight, layout.channels, 1),
        sums_(tiling_.make_sums()),
        coefficients_(5, tiling_.tile_channels(), tiling_.workers()),
        flags_(2, tiling_.tile_channels(), tiling_.workers()),
        copies_(layout.samples == 1 ? 1 : tiling_.workers()),
        totals_(2, layout.channels, copies_) {}

  void run() const {
    const int64_t channels = layout_.channels;
    for (int64_t copy = 0; copy < copies_; ++copy) {
      for (int array : {0, 1}) std::fill_n(totals_.of(copy, array), channels, 0);
    }
    tiling_.for_jobs([&](const Job& job) { differentiate(job); });
    const DType type = problem_.types.params;
    write_gradient<R>(totals_, 0, copies_, type, problem_.grad_weight, channels);
    write_gradient<R>(totals_, 1, copies_, type, problem_.grad_bias, channels);
  }

 private:
  void differentiate(const Job& job) const {
    const DType type = problem_.types.data;
    const int64_t width = layout_.width;
    const int64_t first_statistic = problem_.training ? job.first_set : job.first_channel;
    const R* mean = static_cast<const R*>(problem_.mean) + first_statistic;
    const R* rstd = static_cast<const R*>(problem_.rstd) + first_statistic;
    const R* weight = weight_.data() + job.first_channel;
    double* grad_weight = totals_.of(job.worker % copies_, 0) + job.first_channel;
    double* grad_bias = totals_.of(job.worker % copies_, 1) + job.first_channel;
    R *shift = coefficients_.of(job.worker, 0), *slope = coefficients_.of(job.worker, 1);
    R *offset = coefficients_.of(job.worker, 2), *gain = coefficients_.of(job.worker, 3);
    // A set needs wide arithmetic for its rstd and weights, or else if its sums overflow.
    bool *is_wide = flags_.of(job.worker, 0), *overflows = flags_.of(job.worker, 1);

    for (int64_t set = 0; set < job.sets; ++set) {
      is_wide[set] = !is_ordinary<R>(rstd[set]);
      for (int64_t c = set * width; c < (set + 1) * width; ++c) {
        shift[c] = mean[set];
        gain[c] = rstd[set] * weight[c];
        is_wide[set] |= !is_representable<R>(double(rstd[set]) * weight[c]);
      }
      is_wide[set] &= !std::isnan(rstd[set]);
    }

    ChannelMap map{problem_.input, problem_.grad_output, shift, slope, offset, gain};
    const bool needs_sums = problem_.training || problem_.grad_weight || problem_.grad_bias;
    if (needs_sums) {
      // With running statistics, the input's gradient does not have to wait for the sums.
      if (!problem_.training) map.output = problem_.grad_input;
      const ChannelSums sums = tiling_.sum(sums_, job.worker, type, job.tile, map);
      const double inverse_count = 1.0 / layout_.set_size();
      for (int64_t set = 0; set < job.sets; ++set) {
        const int64_t begin = set * width, end = begin + width;
        Wide<R> deviation = 0, product = 0, grad = 0;
        for (int64_t c = begin; c < end; ++c) {
          if (problem_.training) deviation += sums.deviation[c];  // a running mean is exact
          product += sums.product[c] * weight[c];
          grad += sums.grad[c] * weight[c];
        }
        const Sums total{double(deviation), double(product), double(grad)};
        const double r = rstd[set];
        const GradientTerms terms = gradient_terms(total, r, inverse_count);
        const double set_slope = -terms.slope * r * r;
        const double set_offset = (terms.rest * r * terms.slope - terms.offset) * r;
        const bool fits = is_representable<R>(set_slope) && is_representable<R>(set_offset);
        overflows[set] = !std::isnan(r) && !(is_ordinary<R>(r, terms) && fits);
        for (int64_t c = begin; c < end; ++c) {
          slope[c] = set_slope;
          offset[c] = set_offset;
          sums.product[c] = (sums.product[c] - terms.rest * sums.grad[c]) * r;
        }
      }
      for (const void* data : {problem_.grad_output, problem_.input}) {
        job.clear_non_finite(type, data, coefficients_.of(job.worker, 4), overflows);
      }
      for (int64_t set = 0; set < job.sets; ++set) {
        is_wide[set] |= overflows[set];
        for (int64_t c = set * width; !is_wide[set] && c < (set + 1) * width; ++c) {
          grad_weight[c] += sums.product[c];
          grad_bias[c] += sums.grad[c];
        }
      }
    }

    if (problem_.grad_input && problem_.training) {
      map.output = problem_.grad_input;
      tiling_.map(type, job.tile, map);
    } else if (problem_.grad_input && !needs_sums) {
      std::fill_n(shift, job.tile.channels, 0);
      tiling_.map(
          type, job.tile,
          {problem_.grad_output, nullptr, shift, gain, shift, nullptr, problem_.grad_input, false});
    }

    for (int64_t set = 0; set < job.sets; ++set) {
      if (!is_wide[set]) continue;
      const auto kind = problem_.training ? wide::Statistics::centered : wide::Statistics::given;
      const wide::Set<R> elements{type, job.tile_of(set), kind, problem_.input,
                                  weight + set * width};
      wide::differentiate(elements, mean[set], rstd[set], problem_.grad_output, nullptr,
                          problem_.grad_input, grad_weight + set * width, grad_bias + set * width);
    }
  }

  const BatchBackward problem_;
  const Layout layout_;
  const Tiling tiling_;
  const Reals<R> weight_;
  const Scratch<double> sums_;
  const Scratch<R> coefficients_;
  const Scratch<bool> flags_;
  // Workers on different samples meet at a channel, so each has its own parameter gradients.
  const int64_t copies_;
  const Scratch<double> totals_;
};

void backward(const BatchBackward& problem, const Layout& layout, const Context& context) {
  if (problem.types.data == DType::float64) return Backward<double>(problem, layout, context).run();
  Backward<float>(problem, layout, context).run();
}

}  // namespace

void run(const BatchBackward& problem, const Context& context) {
  // With running statistics, samples are independent, so they can go in the order of memory.
  constexpr int64_t kLeastSpatial = 512;  // to repay the work for each channel of each sample
  const FeatureShape& shape = problem.shape;
  const bool by_sample = !problem.training && shape.spatial >= kLeastSpatial;
  backward(problem, by_sample ? Layout::of_groups(shape, shape.channels) : Layout::of_batch(shape),
           context);
}

void run(const GroupBackward& p, const Context& context) {
  backward({p.types, p.shape, true, p.grad_output, p.input, p.weight, p.mean, p.rstd, p.grad_input,
            p.grad_weight, p.grad_bias},
           Layout::of_groups(p.shape, p.groups), context);
}

}  // namespace normkernels::cpu
