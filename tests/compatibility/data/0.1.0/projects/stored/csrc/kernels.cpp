#include <stored/kernels.h>
#include <stored/ops.h>
#include <torch/csrc/stable/ops.h>

namespace stored {

using torch::headeronly::Layout, torch::headeronly::MemoryFormat, torch::headeronly::ScalarType;
using torch::stable::Tensor;

Tensor cpu::scale(const Tensor& input, double factor) {
  Tensor output = torch::stable::clone(input);
  float* data = output.mutable_data_ptr<float>();
  for (int64_t index = 0; index < output.numel(); ++index) data[index] *= factor;
  return output;
}

Tensor scale_twice(const Tensor& input) { return ops::scale(ops::scale(input), 2.0); }

void cpu::fill(const Tensor& self, double value) {
  std::fill_n(self.mutable_data_ptr<float>(), self.numel(), value);
}

std::tuple<int64_t, std::string, int64_t> cpu::types(
    const std::vector<Tensor>& all, const std::optional<Tensor>& maybe, int64_t count, int64_t size,
    bool flag, const std::string& text, const std::vector<int64_t>& pair,
    const std::vector<double>& weights, std::array<bool, 2> mask, ScalarType dtype,
    torch::stable::Device device, Layout layout, MemoryFormat format,
    const std::optional<std::vector<int64_t>>& extra, std::optional<double> eps) {
  const bool as_sent = all.size() == 1 && !maybe && flag && weights[0] == 0.5 && mask[1] &&
                       dtype == ScalarType::Half && device.is_cpu() && layout == Layout::Strided &&
                       format == MemoryFormat::Contiguous && !extra && !eps;
  return {count + size + pair[1], text, as_sent};
}

Tensor remove(const Tensor& input) { return ops::scale(input, 0.0); }

}  // namespace stored
