// Lists the cases and reports on them.
#include "tests/suite/suite.h"

#include <algorithm>
#include <cstdio>
#include <exception>

#include "tests/suite/buffer.h"
#include "tests/suite/cases.h"

namespace normkernels::testing {
namespace {

// The first shape of each list is run with every combination of options.
const std::vector<Rows> kRows = {{3, 37}, {1, 1},   {5, 1},   {2, 2},
                                 {9, 64}, {1, 768}, {35, 50}, {3, 1031}};
const std::vector<Features> kFeatures = {{2, 6, 19, 3},  {1, 1, 1, 1},   {7, 5, 1, 5},
                                         {1, 3, 300, 3}, {3, 32, 16, 1}, {2, 70, 9, 7}};
constexpr int64_t kLarge = 1 << 14;  // larger shapes get fewer kinds of data
constexpr int kMostFailuresShown = 30;

std::string name_of(const Case& test) {
  static const char* const operators[] = {"layer", "rms",        "add_rms",  "group",
                                          "batch", "batch_eval", "quantized"};
  static const char* const patterns[] = {"normal", "offset",   "outlier", "huge",    "extreme",
                                         "tiny",   "constant", "nan",     "infinity"};
  const bool quantized = test.op == Operator::quantized;
  const char* const options[] = {
      "weight",    "bias",        quantized ? "signed" : "dx", quantized ? "relu" : "dw", "db",
      "unaligned", "float_params"};
  std::string name = operators[static_cast<int>(test.op)];
  name += "/" + std::to_string(test.shape.batch) + "x" + std::to_string(test.shape.channels);
  if (!test.is_row()) {
    name += "x" + std::to_string(test.shape.spatial) + "g" + std::to_string(test.groups);
    name += test.shape.channels_last ? "/channels_last" : "/contiguous";
  }
  name = name + "/" + (quantized ? "bytes" : format_of(test.type).name) + "/" +
         patterns[static_cast<int>(test.pattern)];
  const char* separator = "/";
  for (int bit = 0; bit < 7; ++bit) {
    if (test.options >> bit & 1) name = name + separator + options[bit], separator = ",";
  }
  return name;
}

unsigned options_of(const Case& test) {
  if (test.op == Operator::quantized) return kWeight | kBias | kSigned | kRelu | kUnaligned;
  unsigned options = kAllOptions;
  if (format_of(test.type).bytes > 2) options &= ~kFloatParams;
  if (test.op == Operator::rms || test.op == Operator::add_rms) options &= ~(kBias | kGradBias);
  return options;
}

void add_cases(Operator op, FeatureShape shape, int64_t groups, bool every_option,
               std::vector<Case>& cases) {
  const bool quantized = op == Operator::quantized;
  for (DType type : {DType::float32, DType::float64, DType::bfloat16, DType::float16}) {
    Case test{op, shape, groups, type, Pattern::normal, 0};
    const unsigned possible = options_of(test);
    for (unsigned options = 0; every_option && options <= possible; ++options) {
      test.options = options;
      if ((options & ~possible) == 0) cases.push_back(test);
    }
    std::vector<Pattern> patterns = {Pattern::normal, Pattern::offset, Pattern::extreme};
    if (test.size() <= kLarge) {
      patterns.insert(patterns.end(), {Pattern::outlier, Pattern::huge, Pattern::tiny,
                                       Pattern::constant, Pattern::nan, Pattern::infinity});
    }
    if (quantized) patterns = {Pattern::normal, Pattern::huge, Pattern::constant};
    for (Pattern pattern : patterns) {
      // Hard data gets every gradient; the other options are spread over the cases.
      const unsigned mixed = static_cast<unsigned>(cases.size()) * 2654435761u >> 20;
      test.pattern = pattern;
      test.options = possible & (quantized ? mixed : mixed | kGradInput | kGradWeight | kGradBias);
      cases.push_back(test);
    }
    if (quantized) break;
  }
}

std::vector<Case> list_cases(const Backend& backend) {
  std::vector<Case> cases;
  for (const auto* list : {&kRows, &backend.rows}) {
    for (const Rows& shape : *list) {
      for (Operator op : {Operator::layer, Operator::rms, Operator::add_rms}) {
        add_cases(op, {shape.rows, shape.cols, 1, true}, 1, &shape == &kRows[0], cases);
      }
    }
  }
  for (const auto* list : {&kFeatures, &backend.features}) {
    for (const Features& shape : *list) {
      for (Operator op :
           {Operator::group, Operator::batch, Operator::batch_eval, Operator::quantized}) {
        for (bool channels_last : {false, true}) {
          add_cases(op, {shape.batch, shape.channels, shape.spatial, channels_last}, shape.groups,
                    &shape == &kFeatures[0], cases);
        }
      }
    }
  }
  return cases;
}

}  // namespace

int run_suite(const Backend& backend, const std::vector<std::string>& filters) {
  int ran = 0, failed = 0;
  for (const Case& test : list_cases(backend)) {
    const std::string name = name_of(test);
    const auto matches = [&](const std::string& filter) { return name.find(filter) != name.npos; };
    if (!std::all_of(filters.begin(), filters.end(), matches)) continue;
    ++ran;
    try {
      (test.op == Operator::quantized ? check_quantized : check_norm)(test, backend);
    } catch (const std::exception& error) {
      if (++failed <= kMostFailuresShown) std::printf("FAIL %s: %s\n", name.c_str(), error.what());
    }
  }
  std::printf("%d cases, %d failed\n", ran, failed);
  return ran == 0 || failed > 0;
}

}  // namespace normkernels::testing
