#include "cpu/wide.h"

#include <cmath>

#include "cpu/support.h"

namespace normkernels::cpu::wide {
namespace {

template <class R>
Wide<R> get(DType type, const void* data, int64_t index) {
  if (element_bytes(type) == sizeof(R)) return static_cast<const R*>(data)[index];
  R value;
  OPFORGE_ISA_SELECT(to_reals)(type, static_cast<const uint16_t*>(data) + index, &value, 1);
  return value;
}

template <class R>
void put(DType type, void* data, int64_t index, R value) {
  if (element_bytes(type) == sizeof(R)) {
    static_cast<R*>(data)[index] = value;
  } else {
    OPFORGE_ISA_SELECT(from_reals)(type, &value, static_cast<uint16_t*>(data) + index, 1);
  }
}

// Calls visit(index, channel, input[index]) for each element.
template <class R, class Visit>
void for_elements(const Set<R>& set, Visit visit) {
  const Tile& tile = set.tile;
  for (int64_t run = 0; run < tile.runs; ++run) {
    for (int64_t channel = 0; channel < tile.channels; ++channel) {
      const int64_t start = tile.offset + run * tile.run_stride + channel * tile.channel_stride;
      for (int64_t index = start; index < start + tile.length; ++index) {
        visit(index, channel, get<R>(set.type, set.input, index));
      }
    }
  }
}

template <class R, class Term>
Wide<R> average(const Set<R>& set, Term term) {
  Wide<R> sum = 0;
  for_elements(set, [&](auto... element) { sum += term(element...); });
  return sum / (set.tile.runs * set.tile.channels * set.tile.length);
}

// What is left of the mean after subtracting `shift`.
template <class R>
Wide<R> rest_of_mean(const Set<R>& set, Wide<R> shift) {
  if (set.statistics != Statistics::centered) return 0;
  return average(set, [&](int64_t, int64_t, Wide<R> x) { return x - shift; });
}

}  // namespace

template <class R>
Measured normalize(const Set<R>& set, const R* bias, double eps, Measured given, void* output) {
  using W = Wide<R>;
  const bool is_given = set.statistics == Statistics::given;
  const W shift = is_given ? given.mean : rest_of_mean(set, 0);
  const W rest = rest_of_mean(set, shift);
  const auto square = [&](int64_t, int64_t, W x) {
    return (x - shift - rest) * (x - shift - rest);
  };
  const W var = is_given ? given.var : average(set, square);
  const W rstd = 1 / std::sqrt(var + eps);
  for_elements(set, [&](int64_t index, int64_t channel, W x) {
    const W scaled = (x - shift - rest) * rstd * set.weight[channel];
    put<R>(set.type, output, index, bias ? scaled + bias[channel] : scaled);
  });
  return {double(shift + rest), double(var), double(rstd)};
}

template <class R, class Total>
void differentiate(const Set<R>& set, R mean, R rstd, const void* grad_output, const void* grad_sum,
                   void* grad_input, Total* grad_weight, Total* grad_bias) {
  using W = Wide<R>;
  const W rest = rest_of_mean(set, mean);
  const auto normalized = [&](W x) { return (x - mean - rest) * rstd; };
  const auto weighted = [&](int64_t index, int64_t channel, W) {
    return get<R>(set.type, grad_output, index) * set.weight[channel];
  };
  const auto product = [&](int64_t index, int64_t channel, W x) {
    return weighted(index, channel, x) * normalized(x);
  };
  const bool is_given = set.statistics == Statistics::given;
  const W offset = set.statistics == Statistics::centered ? average(set, weighted) : 0;
  const W slope = is_given ? 0 : average(set, product);
  // A channel at a time, so that its parameters' gradients are summed in the wide type too.
  for (int64_t channel = 0; channel < set.tile.channels; ++channel) {
    Set<R> one = set;
    one.tile.channels = 1;
    one.tile.offset += channel * set.tile.channel_stride;
    W weight_sum = 0, bias_sum = 0;
    for_elements(one, [&](int64_t index, int64_t, W x) {
      const W grad = get<R>(set.type, grad_output, index);
      weight_sum += grad * normalized(x);
      bias_sum += grad;
      if (!grad_input) return;
      const W through_statistics = is_given ? 0 : normalized(x) * slope + offset;
      const W added = grad_sum ? get<R>(set.type, grad_sum, index) : 0;
      put<R>(set.type, grad_input, index,
             (grad * set.weight[channel] - through_statistics) * rstd + added);
    });
    if (grad_weight) grad_weight[channel] += weight_sum;
    if (grad_bias) grad_bias[channel] += bias_sum;
  }
}

template Measured normalize(const Set<float>&, const float*, double, Measured, void*);
template Measured normalize(const Set<double>&, const double*, double, Measured, void*);
template void differentiate(const Set<float>&, float, float, const void*, const void*, void*,
                            float*, float*);
template void differentiate(const Set<float>&, float, float, const void*, const void*, void*,
                            double*, double*);
template void differentiate(const Set<double>&, double, double, const void*, const void*, void*,
                            double*, double*);

}  // namespace normkernels::cpu::wide
