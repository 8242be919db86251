// Inference batch_norm on bytes: one linear map for each channel.
#include <cmath>

#include "cpu/tiling.h"

namespace normkernels::cpu {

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
  const Tiling tiling(Layout::of_batch(problem.shape), context);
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
