// From sums to statistics, for a set: the elements that are normalized together.
//
// Kernels sum d = x - shift and its products in one pass. That is as good as two passes while the
// shift is within a deviation or two of the mean; if it was not, they repeat with the mean that
// they found. The mean is kept as shift + rest, more exactly than one float holds it.
//
// The functions are static so that each instruction set keeps its own copy.
#pragma once

#include <cfloat>
#include <type_traits>

namespace normkernels::cpu {

// More range and precision than R.
template <class R>
using Wide = std::conditional_t<std::is_same_v<R, float>, double, long double>;

// A second pass finds the float nearest to the mean, and no shift is better than that.
constexpr int kMostPasses = 3;

// Forward, `product` is the sum of d * d. Backward, it is that of grad * d.
struct Sums {
  double deviation, product, grad;
};

struct Moments {
  double rest, var;
};

static inline Moments moments_of(const Sums& sums, double inverse_count) {
  const double rest = sums.deviation * inverse_count;
  const double var = sums.product * inverse_count - rest * rest;
  return {rest, var < 0 ? 0 : var};
}

// Also true where the squares have underflowed, and tell nothing.
static inline bool needs_better_shift(const Moments& moments) {
  return moments.rest * moments.rest >= 3 * moments.var && moments.rest != 0;
}

// grad_input = rstd * (grad - normalized * slope - offset), where grad includes the weight.
struct GradientTerms {
  double rest, slope, offset;
};

static inline GradientTerms gradient_terms(const Sums& sums, double rstd, double inverse_count) {
  const double rest = sums.deviation * inverse_count;
  return {rest, (sums.product - rest * sums.grad) * rstd * inverse_count,
          sums.grad * inverse_count};
}

// Whether the vector kernels, computing in R, are far from overflow and underflow with this rstd.
// The other sets go to cpu/wide.h, unless a NaN or an infinity in their data is the cause.
template <class R>
static inline bool is_ordinary(double rstd) {
  constexpr double kLimit = std::is_same_v<R, float> ? 0x1p30 : 0x1p250;
  return rstd > 1 / kLimit && rstd < kLimit;
}

template <class R>
static inline bool is_ordinary(double rstd, const GradientTerms& terms) {
  return is_ordinary<R>(rstd) && __builtin_isfinite(terms.rest + terms.slope + terms.offset);
}

// Whether R holds a coefficient with all its digits.
template <class R>
static inline bool is_representable(double value) {
  constexpr bool kIsFloat = std::is_same_v<R, float>;
  const double size = __builtin_fabs(value);
  return size == 0 ||
         (size >= (kIsFloat ? FLT_MIN : DBL_MIN) && size <= (kIsFloat ? FLT_MAX : DBL_MAX));
}

}  // namespace normkernels::cpu
