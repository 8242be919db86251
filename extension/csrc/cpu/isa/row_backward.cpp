#include "cpu/isa/summation.h"
#include "cpu/loops.h"
#include "cpu/wide.h"

namespace normkernels::cpu::OPFORGE_ISA {
namespace {

template <bool kCentered, class T, class R = Real<T>>
void differentiate(const RowBackward& problem, const RowRange& range) {
  const int64_t cols = problem.cols;
  const bool streaming = range.streaming;
  const T* input = static_cast<const T*>(problem.input);
  const T* grad_output = static_cast<const T*>(problem.grad_output);
  const T* grad_sum = kCentered ? nullptr : static_cast<const T*>(problem.grad_sum);
  const R* weight = static_cast<const R*>(problem.weight);
  T* grad_input = static_cast<T*>(problem.grad_input);
  R* grad_weight = static_cast<R*>(problem.grad_weight);
  R* grad_bias = kCentered ? static_cast<R*>(problem.grad_bias) : nullptr;

  for (int64_t row = range.begin; row < range.end; ++row) {
    const int64_t start = row * cols;
    const T *x = input + start, *dy = grad_output + start;
    const R mean = kCentered ? static_cast<const R*>(problem.mean)[row] : 0;
    const R rstd = static_cast<const R*>(problem.rstd)[row];

    Sums sums = sum_packs<R>(cols, [&](auto& sums, int64_t i, auto lanes) NK_LAMBDA {
      Pack<R> d = load(x + i, lanes);
      if (kCentered) d = existing(d - mean, lanes);
      sums.add(d, load(dy + i, lanes) * load(weight + i, lanes));
    });
    if (!kCentered) sums.deviation = sums.grad = 0;
    const GradientTerms terms = gradient_terms(sums, rstd, 1.0 / cols);
    if (!is_ordinary<R>(rstd, terms)) {
      const auto kind = kCentered ? wide::Statistics::centered : wide::Statistics::uncentered;
      const wide::Set<R> set{problem.types.data, {start, 1, 0, cols, 1, 1}, kind, input, weight};
      wide::differentiate(set, mean, rstd, grad_output, grad_sum, grad_input, grad_weight,
                          grad_bias);
      continue;
    }

    const Pack<R> rest = R(-terms.rest * rstd), slope = R(-terms.slope), offset = R(-terms.offset);
    for_packs<R>(cols, [&](int64_t i, auto lanes) NK_LAMBDA {
      prefetch(x + i, cols);
      prefetch(dy + i, cols);
      const Pack<R> value = load(x + i, lanes), grad = load(dy + i, lanes);
      const Pack<R> normalized = kCentered ? fma(value - mean, rstd, rest) : value * rstd;
      if (grad_weight) {
        store(grad_weight + i, fma(grad, normalized, load(grad_weight + i, lanes)), lanes);
      }
      if (grad_bias) store(grad_bias + i, grad + load(grad_bias + i, lanes), lanes);
      if (!grad_input) return;
      const Pack<R> through = kCentered ? fma(normalized, slope, offset) : normalized * slope;
      Pack<R> result = fma(grad, load(weight + i, lanes), through) * rstd;
      if (grad_sum) result = result + load(grad_sum + start + i, lanes);
      store(grad_input + start + i, result, lanes, streaming);
    });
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
