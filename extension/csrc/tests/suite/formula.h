// The one formula behind every operator, with a bound on the error that each result may have.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/suite/buffer.h"

namespace normkernels::testing {

// Operators differ in which elements share statistics (a set) and which share a weight.
struct Indexing {
  int64_t sets, params;
  std::vector<int64_t> set_of, param_of;
};

struct Expected {
  Reals value;
  // The size of the terms that make up each value. Rounding errors scale with it, and not with a
  // value in which they cancel.
  Reals scale;
};

class Formula {
 public:
  // With `mean` and `var` empty, the statistics are those of `input`.
  Formula(const Indexing& indexing, Reals input, bool centered, Real eps, Reals mean, Reals var);

  Expected mean() const;
  Expected var() const { return {var_, var_}; }
  Expected rstd() const { return {rstd_, rstd_}; }
  // An empty `weight`, `bias` or `grad_sum` is an absent one.
  Expected output(const Reals& weight, const Reals& bias) const;
  Expected grad_input(const Reals& grad, const Reals& weight, const Reals& grad_sum) const;
  Expected grad_weight(const Reals& grad) const;
  Expected grad_bias(const Reals& grad) const;

 private:
  Reals mean_per_set(const Reals& values) const;
  Reals sum_per_param(const Reals& values) const;

  const Indexing& indexing_;
  bool centered_, measured_;
  Reals mean_, var_, rstd_;
  Expected normalized_;
};

// Throws unless each value of `actual`, if it has any, is within one rounding to its own type
// plus a few roundings of `scale` in the type of the statistics.
void expect_close(const char* name, const Buffer& actual, const Expected& expected);

}  // namespace normkernels::testing
