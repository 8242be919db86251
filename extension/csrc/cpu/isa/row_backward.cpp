// One loop writes a row's gradients and sums up the next row, as in the forward direction.
#include "cpu/isa/non_finite.h"
#include "cpu/isa/summation.h"
#include "cpu/loops.h"
#include "cpu/wide.h"

namespace normkernels::cpu::OPFORGE_ISA {
namespace {

template <bool kCentered, class T, class R = Real<T>>
void differentiate(const RowBackward& problem, const RowRange& range) {
  const int64_t cols = problem.cols;
  const double inverse_cols = 1.0 / cols;
  const bool streaming = range.streaming;
  const T* input = static_cast<const T*>(problem.input);
  const T* grad_output = static_cast<const T*>(problem.grad_output);
  const T* grad_sum = kCentered ? nullptr : static_cast<const T*>(problem.grad_sum);
  const R* weight = static_cast<const R*>(problem.weight);
  T* grad_input = static_cast<T*>(problem.grad_input);
  R* grad_weight = static_cast<R*>(problem.grad_weight);
  R* grad_bias = kCentered ? static_cast<R*>(problem.grad_bias) : nullptr;
  const bool wants_all = grad_input && grad_weight && (grad_bias || !kCentered);

  const auto mean_of = [&](int64_t row) {
    return kCentered ? static_cast<const R*>(problem.mean)[row] : 0;
  };
  const auto add = [&](PackSums<R>& sums, int64_t start, R mean, int64_t i, auto lanes) NK_LAMBDA {
    prefetch(input + start + i);
    prefetch(grad_output + start + i);
    Pack<R> d = load(input + start + i, lanes);
    if (kCentered) d = existing(d - mean, lanes);
    sums.add(d, load(grad_output + start + i, lanes) * load(weight + i, lanes));
  };

  Sums sums{};
  bool has_sums = false;
  for (int64_t row = range.begin; row < range.end; ++row) {
    const int64_t start = row * cols;
    const R mean = mean_of(row), rstd = static_cast<const R*>(problem.rstd)[row];
    if (!has_sums) {
      sums = sum_packs<R>(cols, [&](auto& packs, int64_t i, auto lanes)
                                    NK_LAMBDA { add(packs, start, mean, i, lanes); });
    }
    if (!kCentered) sums.deviation = sums.grad = 0;
    const GradientTerms terms = gradient_terms(sums, rstd, inverse_cols);
    has_sums = is_ordinary<R>(rstd, terms) || has_non_finite(input + start, cols) ||
               (is_ordinary<R>(rstd) && has_non_finite(grad_output + start, cols));
    if (!has_sums) {
      const auto kind = kCentered ? wide::Statistics::centered : wide::Statistics::uncentered;
      const wide::Set<R> set{problem.types.data, {start, 1, 0, cols, 1, 1}, kind, input, weight};
      wide::differentiate(set, mean, rstd, grad_output, grad_sum, grad_input, grad_weight,
                          grad_bias);
      continue;
    }

    const Pack<R> rest = R(-terms.rest * rstd), slope = R(-terms.slope), offset = R(-terms.offset);
    const int64_t next = row + 1 < range.end ? row + 1 : row;
    const R next_mean = mean_of(next);
    const auto write_row = [&](auto is_usual, bool streams) NK_LAMBDA {
      return sum_packs<R>(cols, [&](auto& packs, int64_t i, auto lanes) NK_LAMBDA {
        add(packs, next * cols, next_mean, i, lanes);
        const Pack<R> x = load(input + start + i, lanes), w = load(weight + i, lanes);
        const Pack<R> grad = load(grad_output + start + i, lanes);
        const Pack<R> normalized = kCentered ? fma(x - mean, rstd, rest) : x * rstd;
        if (is_usual || grad_weight) {
          store(grad_weight + i, fma(grad, normalized, load(grad_weight + i, lanes)), lanes);
        }
        if (is_usual ? kCentered : grad_bias != nullptr)
          store(grad_bias + i, grad + load(grad_bias + i, lanes), lanes);
        if (!is_usual && !grad_input) return;
        const Pack<R> through = kCentered ? fma(normalized, slope, offset) : normalized * slope;
        Pack<R> result = fma(grad, w, through) * rstd;
        if (!is_usual && grad_sum) result = result + load(grad_sum + start + i, lanes);
        store_output(grad_input + start + i, result, lanes, streams);
      });
    };
    sums = with_usual_case(wants_all && !grad_sum, streaming, write_row);
  }
  if (streaming) fence();
}

}  // namespace

void differentiate_rows(const RowBackward& problem, const RowRange& range) {
  with_type(problem.types.data, [&](auto type) {
    using T = decltype(type);
    (problem.centered ? differentiate<true, T> : differentiate<false, T>)(problem, range);
  });
}

}  // namespace normkernels::cpu::OPFORGE_ISA
