// One test case: an operator, a shape, types, a kind of data and the optional arguments.
#pragma once

#include <string>

#include "tests/suite/suite.h"

namespace normkernels::testing {

enum class Operator { layer, rms, add_rms, group, batch, batch_eval, quantized };

enum class Pattern {
  normal,
  offset,    // a large mean with a small deviation
  outlier,   // the same, but each set starts with a zero
  huge,      // squares overflow
  extreme,   // so do sums and differences
  tiny,      // squares underflow, and eps is 0
  constant,  // no deviation at all
  nan,       // in one element
  infinity,  // likewise
};

enum Option : unsigned {
  kWeight = 1 << 0,
  kBias = 1 << 1,
  kGradInput = 1 << 2,
  kGradWeight = 1 << 3,
  kGradBias = 1 << 4,
  kUnaligned = 1 << 5,
  kFloatParams = 1 << 6,  // beside 16-bit data
  kSigned = kGradInput,   // the quantized operator has no gradients, and reuses their bits
  kRelu = kGradWeight,
  kAllOptions = (1 << 7) - 1,
};

struct Case {
  Operator op;
  FeatureShape shape;  // rows and columns are its batch and channels
  int64_t groups;
  DType type;
  Pattern pattern;
  unsigned options;

  bool has(Option option) const { return options & option; }
  bool is_row() const { return op <= Operator::add_rms; }
  int64_t size() const { return shape.batch * shape.channels * shape.spatial; }
  int64_t channel_of(int64_t index) const {
    return (shape.channels_last ? index : index / shape.spatial) % shape.channels;
  }
};

// Both throw an exception that describes the first wrong result.
void check_norm(const Case& test, const Backend& backend);
void check_quantized(const Case& test, const Backend& backend);

}  // namespace normkernels::testing
