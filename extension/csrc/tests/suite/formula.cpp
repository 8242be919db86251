#include "tests/suite/formula.h"

#include <cmath>
#include <cstdio>
#include <stdexcept>

namespace normkernels::testing {
namespace {

constexpr Real kRoundings = 16;

Real at(const Reals& values, int64_t index, Real absent) {
  return values.empty() ? absent : values[index];
}

template <class Function>
Reals tabulate(size_t count, Function function) {
  Reals values(count);
  for (size_t i = 0; i < count; ++i) values[i] = function(i);
  return values;
}

}  // namespace

Formula::Formula(const Indexing& indexing, Reals input, bool centered, Real eps, Reals mean,
                 Reals var)
    : indexing_(indexing), centered_(centered), measured_(mean.empty()), mean_(mean), var_(var) {
  const auto& set = indexing.set_of;
  const size_t size = input.size();
  if (measured_) mean_ = centered ? mean_per_set(input) : Reals(indexing.sets);
  for (size_t i = 0; i < size; ++i) input[i] -= mean_[set[i]];
  if (measured_ && centered) {
    // Beside a large mean, even long double is too short to judge float64 in one step.
    const Reals rest = mean_per_set(input);
    for (size_t i = 0; i < size; ++i) input[i] -= rest[set[i]];
    for (int64_t s = 0; s < indexing.sets; ++s) mean_[s] += rest[s];
  }
  if (measured_) var_ = mean_per_set(tabulate(size, [&](size_t i) { return input[i] * input[i]; }));
  rstd_ = tabulate(indexing.sets, [&](size_t s) { return 1 / std::sqrt(var_[s] + eps); });
  // A measured mean may be off by roundings of the deviation, but not of the mean itself.
  const Reals slack = tabulate(
      indexing.sets, [&](size_t s) { return centered && measured_ ? std::sqrt(var_[s]) : 0; });
  normalized_ = {tabulate(size, [&](size_t i) { return input[i] * rstd_[set[i]]; }),
                 tabulate(size, [&](size_t i) {
                   return (std::abs(input[i]) + slack[set[i]]) * rstd_[set[i]];
                 })};
}

Reals Formula::mean_per_set(const Reals& values) const {
  Reals means(indexing_.sets);
  for (size_t i = 0; i < values.size(); ++i) means[indexing_.set_of[i]] += values[i];
  for (Real& mean : means) mean /= values.size() / indexing_.sets;
  return means;
}

Reals Formula::sum_per_param(const Reals& values) const {
  Reals sums(indexing_.params);
  for (size_t i = 0; i < values.size(); ++i) sums[indexing_.param_of[i]] += values[i];
  return sums;
}

Expected Formula::mean() const {
  return {mean_, tabulate(mean_.size(), [&](size_t s) {
            return std::sqrt(var_[s]) + std::abs(mean_[s]) / kRoundings;
          })};
}

Expected Formula::output(const Reals& weight, const Reals& bias) const {
  Expected result = normalized_;
  for (size_t i = 0; i < result.value.size(); ++i) {
    const Real w = at(weight, indexing_.param_of[i], 1), b = at(bias, indexing_.param_of[i], 0);
    result.value[i] = result.value[i] * w + b;
    result.scale[i] = result.scale[i] * std::abs(w) + std::abs(b);
  }
  return result;
}

Expected Formula::grad_input(const Reals& grad, const Reals& weight, const Reals& grad_sum) const {
  const size_t size = grad.size();
  const Reals &x = normalized_.value, &x_scale = normalized_.scale;
  const Reals g =
      tabulate(size, [&](size_t i) { return grad[i] * at(weight, indexing_.param_of[i], 1); });
  const auto average = [&](auto term) { return mean_per_set(tabulate(size, term)); };
  const Expected offset{mean_per_set(g), average([&](size_t i) { return std::abs(g[i]); })};
  const Expected slope{average([&](size_t i) { return g[i] * x[i]; }),
                       average([&](size_t i) { return std::abs(g[i]) * x_scale[i]; })};
  Expected result{Reals(size), Reals(size)};
  for (size_t i = 0; i < size; ++i) {
    const int64_t s = indexing_.set_of[i];
    Real value = g[i], scale = std::abs(g[i]);
    if (measured_) {
      value -= x[i] * slope.value[s] + (centered_ ? offset.value[s] : 0);
      scale += x_scale[i] * slope.scale[s] + (centered_ ? offset.scale[s] : 0);
    }
    result.value[i] = value * rstd_[s] + at(grad_sum, i, 0);
    result.scale[i] = scale * rstd_[s] + std::abs(at(grad_sum, i, 0));
  }
  return result;
}

Expected Formula::grad_weight(const Reals& grad) const {
  const auto sum = [&](auto term) { return sum_per_param(tabulate(grad.size(), term)); };
  return {sum([&](size_t i) { return grad[i] * normalized_.value[i]; }),
          sum([&](size_t i) { return std::abs(grad[i]) * normalized_.scale[i]; })};
}

Expected Formula::grad_bias(const Reals& grad) const {
  return {sum_per_param(grad),
          sum_per_param(tabulate(grad.size(), [&](size_t i) { return std::abs(grad[i]); }))};
}

void expect_close(const char* name, const Buffer& actual, const Expected& expected) {
  const Format& stored = format_of(actual.type());
  const Format& computed = format_of(stored.bytes == 8 ? DType::float64 : DType::float32);
  const Reals values = actual.values();
  for (size_t i = 0; i < values.size(); ++i) {
    const Real got = values[i], want = expected.value[i];
    const Real allowed = std::abs(want) * stored.epsilon / 2 + stored.smallest +
                         kRoundings * (expected.scale[i] * computed.epsilon + computed.smallest);
    const bool overflows = got * want > 0 && std::abs(want) + allowed > stored.largest;
    const bool close = !std::isfinite(want) ? !std::isfinite(got)
                       : std::isinf(got)    ? overflows
                                            : got == want || std::abs(got - want) <= allowed;
    if (close) continue;
    char message[200];
    std::snprintf(message, sizeof message, "%s[%zu] is %.17Lg, not %.17Lg within %.2Lg", name, i,
                  got, want, allowed);
    throw std::runtime_error(message);
  }
}

}  // namespace normkernels::testing
