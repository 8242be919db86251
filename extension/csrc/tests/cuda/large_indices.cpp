// Indices past 2^32, even counted in 16-byte packs. The tensors are address space with no memory
// behind it, only the last blocks of each grid run, and the last sample has to come out as it does
// in a batch of one.
#include <sys/mman.h>

#include <cmath>
#include <list>
#include <string>
#include <vector>

#include "kernels/cuda.h"
#include "standin.h"
#include "tests/cuda/checks.h"

namespace normkernels::testing {
namespace {

constexpr int64_t kElements = int64_t{1} << 35;
constexpr Types kFloat{DType::float32, DType::float32};

// Reads as zeros, and takes memory only where it is written.
class Sparse {
 public:
  explicit Sparse(size_t bytes)
      : bytes_(bytes),
        data_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (data_ == MAP_FAILED) throw std::runtime_error("this system refuses to overcommit memory");
  }
  Sparse(const Sparse&) = delete;
  ~Sparse() { munmap(data_, bytes_); }

  float* data() const { return static_cast<float*>(data_); }

 private:
  size_t bytes_;
  void* data_;
};

void* allocate(void* state, size_t bytes) {
  return static_cast<std::list<Sparse>*>(state)->emplace_back(bytes).data();
}

struct Tensors {
  float *input, *grad_output, *mean, *rstd, *output, *grad_input;
};

using Run = std::function<void(int64_t batch, const Tensors&, const cuda::Context&)>;

// The output and the input's gradient, for the last sample.
std::vector<float> last_sample(int64_t batch, int64_t sample_size, const Run& run) {
  std::list<Sparse> memory;
  const auto tensor = [&] {
    return memory.emplace_back(batch * sample_size * sizeof(float)).data();
  };
  const Tensors t{tensor(), tensor(), tensor(), tensor(), tensor(), tensor()};
  const int64_t end = batch * sample_size, start = end - sample_size;
  for (int64_t i = 0; i < sample_size; ++i) {
    t.input[start + i] = std::sin(i * 0.7);
    t.grad_output[start + i] = std::cos(i * 1.3);
  }
  run(batch, t, {nullptr, allocate, &memory});
  std::vector<float> results(t.output + start, t.output + end);
  results.insert(results.end(), t.grad_input + start, t.grad_input + end);
  return results;
}

void compare(const std::string& name, int64_t sample_size, const Run& run) {
  int64_t batch = 1;
  while (batch * sample_size < kElements) batch *= 2;
  const std::vector<float> alone = last_sample(1, sample_size, run);
  const std::vector<float> in_batch = last_sample(batch, sample_size, run);
  for (size_t i = 0; i < alone.size(); ++i) {
    if (!(std::abs(alone[i] - in_batch[i]) < 1e-4)) {
      throw std::runtime_error(name + ": the last sample differs at " + std::to_string(i));
    }
  }
  if (alone[1] == 0 || alone.back() == 0) throw std::runtime_error(name + ": nothing was written");
}

}  // namespace

void check_large_indices() {
  standin::device.multiprocessors = 1 << 14;  // so that the last block takes the last row

  for (const int64_t cols : {256, 1023, 32768}) {
    standin::device.last_blocks = cols < 32768 ? 1 : 4;  // one for each slice of a row
    compare("rows of " + std::to_string(cols), cols, [&](int64_t rows, auto& t, auto& context) {
      cuda::run(RowForward{kFloat, rows, cols, true, 1e-5, t.input, nullptr, nullptr, nullptr,
                           t.output, nullptr, t.mean, t.rstd},
                context);
      cuda::run(RowBackward{kFloat, rows, cols, true, t.grad_output, nullptr, t.input, nullptr,
                            t.mean, t.rstd, t.grad_input, nullptr, nullptr},
                context);
    });
  }

  standin::device.last_blocks = 6;
  const float ones[] = {1, 1, 1, 1};
  for (const bool channels_last : {false, true}) {
    const std::string layout = channels_last ? ", channels_last" : ", contiguous";
    const int64_t channels = 4, spatial = 1028;
    compare("group" + layout, channels * spatial, [&](int64_t batch, auto& t, auto& context) {
      const FeatureShape shape{batch, channels, spatial, channels_last};
      cuda::run(GroupForward{kFloat, shape, 2, 1e-5, t.input, nullptr, nullptr, t.output, t.mean,
                             t.rstd, nullptr},
                context);
      cuda::run(GroupBackward{kFloat, shape, 2, t.grad_output, t.input, nullptr, t.mean, t.rstd,
                              t.grad_input, nullptr, nullptr},
                context);
    });
    compare("batch" + layout, channels * spatial, [&](int64_t batch, auto& t, auto& context) {
      const FeatureShape shape{batch, channels, spatial, channels_last};
      cuda::run(BatchForward{kFloat, shape, false, 1e-5, t.input, nullptr, nullptr, ones, ones,
                             t.output, t.mean, t.rstd, nullptr},
                context);
      cuda::run(BatchBackward{kFloat, shape, false, t.grad_output, t.input, nullptr, t.mean, t.rstd,
                              t.grad_input, nullptr, nullptr},
                context);
    });
  }
}

}  // namespace normkernels::testing
