#include "cpu/isa/summation.h"
#include "cpu/loops.h"
#include "cpu/wide.h"

namespace normkernels::cpu::OPFORGE_ISA {
namespace {

template <class R>
struct RowStatistics {
  R shift;
  double rest, rstd;
};

template <class T>
void add_row(const T* a, const T* b, T* sum, int64_t cols) {
  for_packs<Real<T>>(cols, [&](int64_t i, auto lanes) NK_LAMBDA {
    store(sum + i, load(a + i, lanes) + load(b + i, lanes), lanes);
  });
}

template <bool kCentered, class T, class R = Real<T>>
NK_INLINE RowStatistics<R> measure_row(const T* x, int64_t cols, double eps) {
  R shift = 0;
  for (int pass = 1;; ++pass) {
    const Sums sums = sum_packs<R>(cols, [&](auto& sums, int64_t i, auto lanes) NK_LAMBDA {
      Pack<R> d = load(x + i, lanes);
      if (kCentered) d = existing(d - shift, lanes);
      sums.add(d, d);
    });
    const Moments moments =
        moments_of({kCentered ? sums.deviation : 0, sums.product, 0}, 1.0 / cols);
    if (!kCentered || pass == kMostPasses || !needs_better_shift(moments)) {
      return {shift, moments.rest, 1 / __builtin_sqrt(moments.var + eps)};
    }
    shift += moments.rest;
  }
}

template <bool kCentered, class T, class R = Real<T>>
void normalize(const RowForward& problem, const RowRange& range) {
  const int64_t cols = problem.cols;
  const bool streaming = range.streaming;
  const T* input = static_cast<const T*>(problem.residual ? problem.sum : problem.input);
  const R* weight = static_cast<const R*>(problem.weight);
  const R* bias = static_cast<const R*>(problem.bias);

  // Each row is measured before the one above is written, which hides the wait for its root.
  RowStatistics<R> next{};
  for (int64_t row = range.begin - 1; row < range.end; ++row) {
    const RowStatistics<R> statistics = next;
    if (row + 1 < range.end) {
      const int64_t start = (row + 1) * cols;
      if (problem.residual) {
        add_row(static_cast<const T*>(problem.input) + start,
                static_cast<const T*>(problem.residual) + start,
                static_cast<T*>(problem.sum) + start, cols);
      }
      next = measure_row<kCentered>(input + start, cols, problem.eps);
    }
    if (row < range.begin) continue;

    wide::Measured measured{statistics.shift + statistics.rest, 0, statistics.rstd};
    if (is_ordinary<R>(statistics.rstd)) {
      const T* x = input + row * cols;
      T* y = static_cast<T*>(problem.output) + row * cols;
      const Pack<R> shift = statistics.shift, rstd = R(statistics.rstd);
      const Pack<R> offset = R(-statistics.rest * statistics.rstd);
      for_packs<R>(cols, [&](int64_t i, auto lanes) NK_LAMBDA {
        prefetch(x + i, 2 * cols);
        const Pack<R> value = load(x + i, lanes), w = load(weight + i, lanes);
        if constexpr (kCentered) {
          const Pack<R> normalized = fma(value - shift, rstd, offset);
          store(y + i, fma(normalized, w, load(bias + i, lanes)), lanes, streaming);
        } else {
          store(y + i, value * rstd * w, lanes, streaming);
        }
      });
    } else {
      const auto kind = kCentered ? wide::Statistics::centered : wide::Statistics::uncentered;
      const wide::Set<R> set{
          problem.types.data, {row * cols, 1, 0, cols, 1, 1}, kind, input, weight};
      measured = wide::normalize(set, kCentered ? bias : nullptr, problem.eps, {}, problem.output);
    }
    if (problem.mean) static_cast<R*>(problem.mean)[row] = measured.mean;
    if (problem.rstd) static_cast<R*>(problem.rstd)[row] = measured.rstd;
  }
  if (streaming) fence();
}

}  // namespace

void normalize_rows(const RowForward& problem, const RowRange& range) {
  with_type(problem.types.data, [&](auto type) {
    using T = decltype(type);
    (problem.centered ? normalize<true, T> : normalize<false, T>)(problem, range);
  });
}

}  // namespace normkernels::cpu::OPFORGE_ISA
