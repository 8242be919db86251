// Makes a case's data, runs the backend forward and backward, and compares with the formula.
#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "tests/suite/cases.h"
#include "tests/suite/formula.h"

namespace normkernels::testing {
namespace {

// The same numbers with every standard library.
class Random {
 public:
  double uniform() {  // in (-1, 1)
    state_ = state_ * 6364136223846793005u + 1442695040888963407u;
    return static_cast<int64_t>(state_) * 0x1p-63;
  }

  Reals around(Real center, Real radius, int64_t count) {
    Reals values(count);
    for (Real& value : values) value = center + radius * uniform();
    return values;
  }

 private:
  uint64_t state_ = 1;
};

struct Range {
  Real center, radius;
};

Range range_of(Pattern pattern, DType type) {
  const Format& format = format_of(type);
  switch (pattern) {
    case Pattern::offset:
    case Pattern::outlier:
      return {1000, 1000 * format.epsilon * (format.bytes == 2 ? 8 : 64)};
    case Pattern::huge:
      return {std::pow(format.largest, 0.8L), std::pow(format.largest, 0.8L)};
    case Pattern::extreme:
      return {format.largest * 0.1L, format.largest * 0.85L};
    case Pattern::tiny:
      return {0, type == DType::float16 ? 1e-4L : std::pow(format.largest, -0.8L)};
    case Pattern::constant:
      return {3.3L, 0};
    default:
      return {0.25L, 2};
  }
}

Indexing indexing_of(const Case& test) {
  const auto [batch, channels, spatial, channels_last] = test.shape;
  const bool per_channel = test.op == Operator::batch || test.op == Operator::batch_eval;
  Indexing indexing{per_channel ? channels : batch * test.groups, channels, {}, {}};
  for (int64_t i = 0; i < test.size(); ++i) {
    const int64_t channel = test.channel_of(i), sample = i / (channels * spatial);
    const int64_t group = sample * test.groups + channel / (channels / test.groups);
    indexing.set_of.push_back(per_channel ? channel : group);
    indexing.param_of.push_back(channel);
  }
  return indexing;
}

Reals make_input(const Case& test, const Indexing& indexing, Random& random) {
  const Range range = range_of(test.pattern, test.type);
  Reals values = random.around(range.center, range.radius, test.size());
  if (test.pattern == Pattern::nan) values[values.size() / 2] = NAN;
  if (test.pattern == Pattern::infinity) values[values.size() / 2] = INFINITY;
  std::vector<bool> started(indexing.sets);
  for (size_t i = 0; i < values.size(); ++i) {
    if (test.pattern == Pattern::outlier && !started[indexing.set_of[i]]) values[i] = 0;
    started[indexing.set_of[i]] = true;
    if (test.op == Operator::add_rms) values[i] /= 2;
  }
  return values;
}

void run_twice(const Backend& backend, const Problem& problem, std::vector<Bytes*> outputs) {
  std::string first, second;
  backend.run(problem);
  for (Bytes* output : outputs) first += output->take();
  backend.run(problem);
  for (Bytes* output : outputs) {
    const std::string contents = output->take();
    std::copy(contents.begin(), contents.end(), output->data());
    second += contents;
  }
  if (first != second) throw std::runtime_error("two runs gave different bytes");
}

}  // namespace

void check_norm(const Case& test, const Backend& backend) {
  const Indexing indexing = indexing_of(test);
  const FeatureShape shape = test.shape;
  const int64_t size = test.size(), channels = shape.channels, sets = indexing.sets;
  const bool fused = test.op == Operator::add_rms, centered = test.op != Operator::rms && !fused;
  const bool training = test.op != Operator::batch_eval, aligned = !test.has(kUnaligned);
  const DType data = test.type, stats = data == DType::float64 ? data : DType::float32;
  const Types types{data, test.has(kFloatParams) ? stats : data};
  const Range range = range_of(test.pattern, data);
  // With eps 0, a set of one element would have no deviation to divide by.
  const double eps = test.pattern == Pattern::tiny && training && size > 8 * sets ? 0 : 1e-5;

  Random random;
  const auto given = [&](bool present, DType type, Real center, Real radius, int64_t count) {
    return Buffer(type, random.around(center, radius, present ? count : 0), aligned);
  };
  const auto wanted = [&](bool present, DType type, int64_t count) {
    return Buffer(type, present ? count : 0, aligned);
  };

  const Buffer input(data, make_input(test, indexing, random), aligned);
  const Buffer residual = given(fused, data, range.center / 2, range.radius / 2, size);
  const Buffer weight = given(test.has(kWeight), types.params, 0.5, 1.5, channels);
  const Buffer bias = given(test.has(kBias) && centered, types.params, 0, 1, channels);
  const Real typical_var = std::min(range.radius * range.radius, format_of(data).largest / 2);
  const Buffer running_mean = given(!training, types.params, range.center, range.radius / 8, sets);
  const Buffer running_var = given(!training, types.params, typical_var, typical_var / 2, sets);
  // Optional statistics are left out when no gradient needs them.
  const bool backward = test.options & (kGradInput | kGradWeight | (centered ? kGradBias : 0u));
  const bool saved = backward || !test.is_row();
  Buffer output = wanted(true, data, size), sum = wanted(fused, data, size);
  Buffer mean = wanted(saved && centered, stats, sets), rstd = wanted(saved, stats, sets);
  Buffer var = wanted(backward && !test.is_row(), stats, sets);

  Problem problem;
  if (test.is_row()) {
    problem = RowForward{types,        shape.batch,     channels,      centered,    eps,
                         input.data(), residual.data(), weight.data(), bias.data(), output.data(),
                         sum.data(),   mean.data(),     rstd.data()};
  } else if (test.op == Operator::group) {
    problem = GroupForward{types,        shape,         test.groups, eps,
                           input.data(), weight.data(), bias.data(), output.data(),
                           mean.data(),  rstd.data(),   var.data()};
  } else {
    problem = BatchForward{types,
                           shape,
                           training,
                           eps,
                           input.data(),
                           weight.data(),
                           bias.data(),
                           running_mean.data(),
                           running_var.data(),
                           output.data(),
                           mean.data(),
                           rstd.data(),
                           var.data()};
  }
  run_twice(backend, problem, {&output, &sum, &mean, &rstd, &var});

  if (fused) {
    Expected total{input.values(), Reals(size)};
    const Reals addend = residual.values();
    for (int64_t i = 0; i < size; ++i) total.value[i] += addend[i];
    expect_close("sum", sum, total);
  }
  const Buffer& normalized = fused ? sum : input;
  const Formula formula(indexing, normalized.values(), centered, eps, running_mean.values(),
                        running_var.values());
  expect_close("mean", mean, formula.mean());
  expect_close("var", var, formula.var());
  expect_close("rstd", rstd, formula.rstd());
  expect_close("output", output, formula.output(weight.values(), bias.values()));
  if (!backward) return;

  const Buffer grad = given(true, data, 0.25, 1, size);
  const Buffer grad_sum = given(fused, data, 0, 1, size);
  Buffer grad_input = wanted(test.has(kGradInput), data, size);
  Buffer grad_weight = wanted(test.has(kGradWeight), types.params, channels);
  Buffer grad_bias = wanted(test.has(kGradBias) && centered, types.params, channels);
  if (test.is_row()) {
    problem = RowBackward{types,           shape.batch,     channels,          centered,
                          grad.data(),     grad_sum.data(), normalized.data(), weight.data(),
                          mean.data(),     rstd.data(),     grad_input.data(), grad_weight.data(),
                          grad_bias.data()};
  } else if (test.op == Operator::group) {
    problem = GroupBackward{
        types,           shape,       test.groups, grad.data(),       input.data(),
        weight.data(),   mean.data(), rstd.data(), grad_input.data(), grad_weight.data(),
        grad_bias.data()};
  } else {
    problem = BatchBackward{
        types,           shape,       training,    grad.data(),       input.data(),
        weight.data(),   mean.data(), rstd.data(), grad_input.data(), grad_weight.data(),
        grad_bias.data()};
  }
  run_twice(backend, problem, {&grad_input, &grad_weight, &grad_bias});

  const Reals grads = grad.values();
  expect_close("grad_input", grad_input,
               formula.grad_input(grads, weight.values(), grad_sum.values()));
  expect_close("grad_weight", grad_weight, formula.grad_weight(grads));
  expect_close("grad_bias", grad_bias, formula.grad_bias(grads));
}

void check_quantized(const Case& test, const Backend& backend) {
  const int64_t size = test.size(), channels = test.shape.channels;
  const bool aligned = !test.has(kUnaligned), is_signed = test.has(kSigned);
  // Halving with powers of two is exact, so that every odd input is a true tie.
  const bool ties = test.pattern == Pattern::constant;
  const int lowest = is_signed ? -128 : 0, input_zero = lowest + 120, output_zero = lowest + 101;
  const double eps = ties ? 0 : 1e-5, input_scale = ties ? 0.25 : 0.03;
  const double output_scale = ties ? 0.5 : test.pattern == Pattern::huge ? 1e-12 : 0.025;

  Random random;
  const auto given = [&](bool present, Real center, Real radius) {
    const Reals values = random.around(center, ties ? 0 : radius, present ? channels : 0);
    return Buffer(DType::float32, values, aligned);
  };
  const Buffer weight = given(test.has(kWeight), 1, 1.5), bias = given(test.has(kBias), 0, 1);
  const Buffer mean = given(true, 0, 1), var = given(true, 1, 0.75);
  Bytes input(size, !aligned), output(size, !aligned);
  for (int64_t i = 0; i < size; ++i) input.data()[i] = 128 + 128 * random.uniform();

  const auto floats = [](const Buffer& buffer) { return reinterpret_cast<float*>(buffer.data()); };
  run_twice(
      backend,
      QuantizedBatchForward{test.shape, is_signed, test.has(kRelu), eps, input_scale, output_scale,
                            input_zero, output_zero, input.data(), floats(weight), floats(bias),
                            floats(mean), floats(var), output.data()},
      {&output});

  const auto integer = [&](unsigned char byte) { return is_signed ? int8_t(byte) : int(byte); };
  const auto quantize = [&](double steps) {
    const double least = test.has(kRelu) ? output_zero : lowest;
    return std::clamp(std::nearbyint(steps) + output_zero, least, lowest + 255.0);
  };
  for (int64_t i = 0; i < size; ++i) {
    const int64_t c = test.channel_of(i);
    const double x = (integer(input.data()[i]) - input_zero) * input_scale;
    const double y = (x - floats(mean)[c]) / std::sqrt(floats(var)[c] + eps) *
                         (weight.data() ? floats(weight)[c] : 1) +
                     (bias.data() ? floats(bias)[c] : 0);
    const double steps = y / output_scale, slack = ties ? 0 : 2e-4;  // float32 rounding
    const int got = integer(output.data()[i]);
    if (got < quantize(steps - slack) || got > quantize(steps + slack)) {
      throw std::runtime_error("output[" + std::to_string(i) + "] is " + std::to_string(got) +
                               ", not " + std::to_string(int(quantize(steps))));
    }
  }
}

}  // namespace normkernels::testing
