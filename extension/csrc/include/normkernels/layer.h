// A trained layer, for a C++ program that serves a model with no Python running.
//
// The fields are those of the LayerStatistics message in normkernels/proto/statistics.proto.
// For single operators, include <normkernels/ops.h>.
#pragma once

#include <normkernels/ops.h>

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <vector>

namespace normkernels {

struct Layer {
  using Tensor = torch::stable::Tensor;

  enum class Kind { layer_norm = 1, rms_norm, batch_norm, group_norm, instance_norm };

  // real value = scale * (stored value - zero_point)
  struct Quantization {
    double scale;
    int64_t zero_point;
  };

  Kind kind = Kind::layer_norm;
  std::optional<double> eps;   // absent: the operator's default
  std::vector<int64_t> shape;  // the normalized shape, or [channels]
  int64_t groups = 1;
  std::optional<Tensor> mean, variance, weight, bias;
  std::optional<Quantization> input_quantization, output_quantization;

  // What the module gives in evaluation mode.
  Tensor operator()(const Tensor& input) const {
    const double epsilon = eps.value_or(1e-5);
    switch (kind) {
      case Kind::layer_norm:
        return ops::layer_norm(input, shape, weight, bias, epsilon);
      case Kind::rms_norm:
        return ops::rms_norm(input, shape, weight, eps);
      case Kind::group_norm:
        return ops::group_norm(input, groups, weight, bias, epsilon);
      case Kind::instance_norm:
        if (!mean) return ops::instance_norm(input, weight, bias, epsilon);
        [[fallthrough]];
      case Kind::batch_norm:
        return ops::batch_norm(input, mean, variance, weight, bias, epsilon);
    }
    throw std::invalid_argument("normkernels::Layer: unknown kind");
  }

  // The same on an int8 or uint8 tensor, optionally followed by ReLU.
  Tensor quantized(const Tensor& input, bool relu = false) const {
    if (!mean || !variance || !input_quantization || !output_quantization) {
      throw std::invalid_argument(
          "normkernels::Layer: quantized() needs mean, variance and both quantizations");
    }
    return ops::quantized_batch_norm(input, input_quantization->scale,
                                     input_quantization->zero_point, weight, bias, *mean, *variance,
                                     eps.value_or(1e-5), output_quantization->scale,
                                     output_quantization->zero_point, relu);
  }
};

}  // namespace normkernels
