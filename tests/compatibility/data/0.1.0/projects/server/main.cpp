#include <stored/limits.h>
#include <stored/ops.h>
#include <torch/csrc/stable/ops.h>

#include <cstdio>

int main() {
  float value = 0;
  const torch::stable::Device cpu(torch::headeronly::DeviceType::CPU);
  const torch::stable::Tensor input =
      torch::stable::from_blob(&value, {1}, {1}, cpu, torch::headeronly::ScalarType::Float);
  stored::ops::fill_(input, stored::kLimit);
  for (const auto& output :
       {stored::ops::scale(input), stored::ops::scale_twice(input), stored::ops::delete_(input)}) {
    std::printf("%g\n", *output.const_data_ptr<float>());
  }
}
