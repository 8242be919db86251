#include <operators_demo/ops.h>

#include <sstream>

#include "either_abi.h"

namespace demo {

using MaybeTensor = std::optional<Tensor>;

template <typename Items>
static std::string joined(const Items& items) {
  std::ostringstream out;
  for (const auto& item : items) out << item << ';';
  return out.str();
}

Tensor cpu::scale(const Tensor& input, double factor) {
  STD_TORCH_CHECK(input.scalar_type() == ScalarType::Float, "scale takes float32");
  Tensor output = clone(input);
  float* data = output.mutable_data_ptr<float>();
  for (int64_t index = 0; index < output.numel(); ++index) data[index] *= factor;
  return output;
}

Tensor scale(const Tensor& input) { return ops::scale(ops::scale(input)); }

void cpu::fill(const Tensor& self, double value) {
  std::fill_n(self.mutable_data_ptr<float>(), self.numel(), value);
}

std::string cpu::describe(const Tensor&, int64_t count, bool flag, Text text, List<int64_t> pair,
                          List<double> weights, List<SymInt> sizes, std::array<bool, 2> mask,
                          OptionalInts extra, OptionalText note) {
  std::ostringstream out;
  out << count << '|' << flag << '|' << text << '|' << joined(pair) << '|' << joined(weights) << '|'
      << joined(sizes) << '|' << joined(mask) << '|' << (extra ? joined(*extra) : "none") << '|'
      << note.value_or("none");
  return out.str();
}

std::string describe(const Tensor& input, bool defaults) {
  if (defaults) return ops::describe(input);
  const std::vector<int64_t> extra{9};
  return ops::describe(input, 1, false, "é", {2, 3}, {}, {4, 5}, {false, true}, extra, "note");
}

std::tuple<bool, bool, bool, bool> cpu::echo(const Tensor&, std::optional<ScalarType> dtype,
                                             Device device, Layout layout, MemoryFormat format) {
  return {dtype == ScalarType::Half, device.is_cuda() && device.index() == 1,
          layout == Layout::Strided, format == MemoryFormat::ChannelsLast};
}

std::tuple<MaybeTensor, int64_t, std::vector<Tensor>> cpu::pick(List<Tensor> all,
                                                                OptionalTensors some) {
  return {MaybeTensor(some[0]), static_cast<int64_t>(some.size()), {all.begin(), all.end()}};
}

std::tuple<MaybeTensor, MaybeTensor> cpu::pair(const Tensor& first, const MaybeTensor& second) {
  return {first, second};
}

std::tuple<MaybeTensor, MaybeTensor> swapped(const Tensor& first, const MaybeTensor& second) {
  const auto [left, right] = ops::pair(first, second);
  return {right, left};
}

}  // namespace demo
