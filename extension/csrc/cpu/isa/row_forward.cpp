// One loop writes a row and sums up a later one, so that memory is read and written all the time.
#include "cpu/isa/non_finite.h"
#include "cpu/isa/summation.h"
#include "cpu/loops.h"
#include "cpu/wide.h"

namespace normkernels::cpu::OPFORGE_ISA {
namespace {

template <bool kCentered, class T, class R = Real<T>>
void normalize(const RowForward& problem, const Arranged& arranged, const RowRange& range) {
  const int64_t cols = problem.cols, stride = range.input_stride;
  // Between rows that lie apart, there is nothing to prefetch.
  const int64_t lead = stride == cols ? kUsualLead<T> : (kUsualLead<T> / cols + 1) * stride;
  const double inverse_cols = 1.0 / cols;
  const bool streaming = range.streaming;
  const T* addend = static_cast<const T*>(problem.input);
  const T* residual = kCentered ? nullptr : static_cast<const T*>(problem.residual);
  T* sum = static_cast<T*>(problem.sum);
  const T* input = residual ? sum : addend;
  const R* weight = static_cast<const R*>(arranged.weight);
  const R* bias = kCentered ? static_cast<const R*>(arranged.bias) : nullptr;
  T* output = static_cast<T*>(problem.output);

  const auto fetch = [&](int64_t index, auto lanes, bool adds) NK_LAMBDA {
    prefetch(addend + index, lead);
    if (adds) {
      prefetch(residual + index);
      store_output(sum + index, load(addend + index, lanes) + load(residual + index, lanes), lanes,
                   false);
    }
    return load((adds ? sum : addend) + index, lanes);
  };
  const auto moments_from = [&](const Sums& sums) NK_LAMBDA {
    return moments_of({kCentered ? sums.deviation : 0, sums.product, 0}, inverse_cols);
  };

  // Narrow rows are summed two ahead, or each would wait for the square root of its own sums.
  const int64_t ahead = cols * sizeof(T) < 4096 ? 2 : 1;
  Moments waiting[2]{};
  for (int64_t row = range.begin; row < range.end; ++row) {
    const int64_t start = row * stride;
    T* const results = output + row * cols;
    Moments& moments = waiting[row & (ahead - 1)];
    // The first rows have no moments yet; others may have ones that call for a shift.
    R shift = 0;
    for (int pass = row >= range.begin + ahead; pass < kMostPasses; ++pass) {
      if (pass > 0 && !needs_better_shift(moments)) break;
      shift += moments.rest;
      moments = moments_from(
          sum_packs<R, Unordered>(cols, [&](auto& sums, int64_t i, auto lanes) NK_LAMBDA {
            Pack<R> d = fetch(start + i, lanes, residual);
            if (kCentered) d = existing(d - shift, lanes);
            sums.add(d, d);
          }));
    }
    wide::Measured measured{shift + moments.rest, 0, 1 / __builtin_sqrt(moments.var + problem.eps)};

    const Pack<R> rstd = R(measured.rstd), offset = R(-moments.rest * measured.rstd);
    const int64_t next = row + ahead < range.end ? start + ahead * stride : start;
    const auto write_row = [&](auto is_usual, bool streams) NK_LAMBDA {
      return sum_packs<R, Unordered>(cols, [&](auto& sums, int64_t i, auto lanes) NK_LAMBDA {
        const Pack<R> x = load(input + start + i, lanes), w = load(weight + i, lanes);
        const Pack<R> later = fetch(next + i, lanes, !is_usual && residual);
        sums.add(later, later);
        if constexpr (kCentered) {
          const Pack<R> normalized = fma(is_usual ? x : x - shift, rstd, offset);
          store_output(results + i, fma(normalized, w, load(bias + i, lanes)), lanes, streams);
        } else {
          store_output(results + i, x * rstd * w, lanes, streams);
        }
      });
    };
    moments = moments_from(with_usual_case(shift == 0 && !residual, streaming, write_row));

    if (!is_ordinary<R>(measured.rstd) && !has_non_finite(input + start, cols)) {
      const auto kind = kCentered ? wide::Statistics::centered : wide::Statistics::uncentered;
      const R* gains = static_cast<const R*>(problem.weight);
      const R* offsets = kCentered ? static_cast<const R*>(problem.bias) : nullptr;
      const wide::Set<R> set{problem.types.data, {0, 1, 0, cols, 1, 1}, kind, input + start, gains};
      measured = wide::normalize(set, offsets, problem.eps, {}, results);
    }
    if (problem.mean) static_cast<R*>(problem.mean)[row] = measured.mean;
    if (problem.rstd) static_cast<R*>(problem.rstd)[row] = measured.rstd;
  }
  if (streaming) fence();
}

}  // namespace

void normalize_rows(const RowForward& problem, const Arranged& arranged, const RowRange& range) {
  with_type(problem.types.data, [&](auto type) {
    using T = decltype(type);
    (problem.centered ? normalize<true, T> : normalize<false, T>)(problem, arranged, range);
  });
}

}  // namespace normkernels::cpu::OPFORGE_ISA
