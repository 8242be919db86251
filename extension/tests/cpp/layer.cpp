// The public header, as a serving program uses it: on its own buffers, with no Python running.
#include <normkernels/layer.h>
#include <torch/csrc/stable/ops.h>

#include <cmath>
#include <cstdio>
#include <vector>

namespace {

using normkernels::Layer;
using torch::headeronly::ScalarType;
using torch::stable::Tensor;

template <typename T>
Tensor wrap(std::vector<T>& values, ScalarType type, std::vector<int64_t> sizes) {
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t dim = sizes.size() - 1; dim > 0; --dim) strides[dim - 1] = strides[dim] * sizes[dim];
  const torch::stable::Device cpu(torch::headeronly::DeviceType::CPU);
  return torch::stable::from_blob(values.data(), sizes, strides, cpu, type);
}

template <typename T>
bool expect(const char* name, const Tensor& result, const std::vector<T>& expected) {
  const auto* actual = static_cast<const T*>(result.const_data_ptr());
  for (size_t index = 0; index < expected.size(); ++index) {
    if (std::abs(actual[index] - expected[index]) <= 1e-6) continue;
    std::printf("%s: value %zu is %g, not %g\n", name, index, static_cast<double>(actual[index]),
                static_cast<double>(expected[index]));
    return false;
  }
  return true;
}

}  // namespace

int main() {
  std::vector<float> values{1, 7, -7, -1}, mean{1, -1}, variance{4, 9};
  std::vector<int8_t> bytes{2, 14, -14, -2};
  const Tensor input = wrap(values, ScalarType::Float, {1, 2, 2});
  bool passed = true;
  Layer layer;
  layer.eps = 0;
  layer.shape = {2};

  layer.kind = Layer::Kind::layer_norm;
  passed &= expect<float>("layer_norm", layer(input), {-1, 1, -1, 1});
  layer.kind = Layer::Kind::rms_norm;
  passed &= expect<float>("rms_norm", layer(input), {0.2f, 1.4f, -1.4f, -0.2f});
  layer.kind = Layer::Kind::group_norm;
  passed &= expect<float>("group_norm", layer(input), {0.2f, 1.4f, -1.4f, -0.2f});
  layer.kind = Layer::Kind::instance_norm;
  passed &= expect<float>("instance_norm", layer(input), {-1, 1, -1, 1});

  layer.kind = Layer::Kind::batch_norm;
  layer.mean = wrap(mean, ScalarType::Float, {2});
  layer.variance = wrap(variance, ScalarType::Float, {2});
  passed &= expect<float>("batch_norm", layer(input), {0, 3, -2, 0});
  layer.input_quantization = {0.5, 0};
  layer.output_quantization = {0.25, 10};
  const Tensor quantized = wrap(bytes, ScalarType::Char, {1, 2, 2});
  passed &= expect<int8_t>("quantized", layer.quantized(quantized, true), {10, 22, 10, 10});
  return passed ? 0 : 1;
}
