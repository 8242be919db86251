// batch_norm by its running statistics, on floats and on quantized bytes: one linear map for each
// channel, applied in the order of memory.
#include "cpu/evaluation.h"

#include <cmath>
#include <limits>

#include "cpu/tiling.h"
#include "cpu/wide.h"

namespace normkernels::cpu {
namespace {

template <class R>
void evaluate_in(const BatchForward& problem, const Context& context) {
  const auto [data, params] = problem.types;
  const int64_t channels = problem.shape.channels;
  const Reals<R> weight(params, problem.weight, channels, 1),
      bias(params, problem.bias, channels, 0);
  const Reals<R> mean(params, problem.running_mean, channels, 0);
  const Reals<R> var(params, problem.running_var, channels, 1);
  R* rstd = static_cast<R*>(problem.rstd);
  const Scratch<R> slopes(1, channels);
  std::copy_n(mean.data(), channels, static_cast<R*>(problem.mean));
  if (problem.var) std::copy_n(var.data(), channels, static_cast<R*>(problem.var));
  for (int64_t c = 0; c < channels; ++c) {
    rstd[c] = 1 / std::sqrt(var[c] + R(problem.eps));
    slopes[0][c] = rstd[c] * weight[c];
  }

  const Tiling tiling(Layout::of_map(problem.shape), context);
  tiling.for_jobs([&](const Job& job) {
    const int64_t c = job.first_channel;
    tiling.map(problem.types.data, job.tile,
               {problem.input, nullptr, mean.data() + c, slopes[0] + c, bias.data() + c, nullptr,
                problem.output, false},
               /*is_summed=*/false);
  });

  const Layout layout = Layout::of_batch(problem.shape);
  for (int64_t c = 0; c < channels; ++c) {
    // A larger mean could overflow when it is subtracted.
    constexpr R kLargestMean = std::numeric_limits<R>::max() * 0x1p-60;
    if (is_ordinary<R>(rstd[c]) && std::abs(mean[c]) < kLargestMean) continue;
    if (std::isnan(mean[c]) || std::isnan(var[c])) continue;
    const wide::Set<R> set{data, layout.tile(0, c, 1), wide::Statistics::given, problem.input,
                           weight.data() + c};
    rstd[c] =
        wide::normalize(set, bias.data() + c, problem.eps, {mean[c], var[c], 0}, problem.output)
            .rstd;
  }
}

}  // namespace

void evaluate(const BatchForward& problem, const Context& context) {
  (problem.types.data == DType::float64 ? evaluate_in<double> : evaluate_in<float>)(problem,
                                                                                    context);
}

void run(const QuantizedBatchForward& problem, const Context& context) {
  const int64_t channels = problem.shape.channels;
  const double lowest = problem.is_signed ? -128 : 0, highest = lowest + 255;
  const Scratch<float> coefficients(3, channels);
  float *shift = coefficients[0], *slope = coefficients[1], *offset = coefficients[2];
  for (int64_t c = 0; c < channels; ++c) {
    const double gain =
        (problem.weight ? problem.weight[c] : 1) / std::sqrt(problem.var[c] + problem.eps);
    // Measuring from the byte nearest to the mean leaves nothing large to cancel in float.
    const double zero = problem.input_zero_point;
    shift[c] = std::clamp(std::rint(zero + problem.mean[c] / problem.input_scale), lowest, highest);
    const double at_shift = ((shift[c] - zero) * problem.input_scale - problem.mean[c]) * gain;
    slope[c] = gain * problem.input_scale / problem.output_scale;
    offset[c] = (at_shift + (problem.bias ? problem.bias[c] : 0)) / problem.output_scale;
  }

  const int32_t zero = problem.output_zero_point;
  const ByteRange range{problem.relu ? 0 : float(lowest - zero), float(highest - zero), zero,
                        problem.is_signed};
  const Tiling tiling(Layout::of_map(problem.shape), context);
  tiling.for_jobs([&](const Job& job) {
    const int64_t c = job.first_channel;
    const ChannelMap map{problem.input, nullptr, shift + c,      slope + c,
                         offset + c,    nullptr, problem.output, false};
    tiling.for_splits(job.tile, [&](int64_t, const Tile& piece) {
      OPFORGE_ISA_SELECT(map_bytes)(piece, map, range);
    });
  });
}

}  // namespace normkernels::cpu
