// Tests the CPU kernels. With arguments, only the common suite's cases whose names have them all.
#include <thread>

#include "kernels/cpu.h"
#include "tests/cpu/special.h"
#include "tests/suite/suite.h"

using namespace normkernels;

namespace {

void run_on_threads(int64_t count, cpu::Context::Task task, void* state) {
  std::vector<std::thread> threads;
  for (int64_t index = 0; index < count; ++index) threads.emplace_back(task, state, index);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

int main(int argc, char** argv) {
  const cpu::Context context{3, run_on_threads};
  if (argc == 1) {
    testing::check_conversions();
    testing::check_transposed(context);
    testing::check_streaming({context.threads, run_on_threads, /*cache_bytes=*/1 << 20});
  }
  testing::Backend backend;
  backend.run = [&](const testing::Problem& problem) {
    std::visit([&](const auto& chosen) { cpu::run(chosen, context); }, problem);
  };
  backend.rows = {
      {2, 8500},   // several blocks in a row, and parameters that threads would share
      {1400, 95},  // threads, each with several blocks of rows
  };
  backend.features = {
      {4, 12, 2800, 4},   // workers on whole tiles
      {1, 1, 132000, 1},  // one tile, split along its plane
      {2, 4200, 1, 6},    // several tiles across the channels
  };
  for (int64_t lanes : {8, 16, 32}) {  // planes that end with half a pack, and with one more
    backend.features.push_back({2, 3, lanes + lanes / 2, 3});
    backend.features.push_back({2, 3, lanes + lanes / 2 + 1, 3});
  }
  return testing::run_suite(backend, {argv + 1, argv + argc});
}
