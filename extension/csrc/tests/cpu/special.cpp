#include "tests/cpu/special.h"

#include <cmath>
#include <cstring>
#include <stdexcept>

#include "cpu/support.h"
#include "tests/suite/buffer.h"

namespace normkernels::testing {
namespace {

void require(bool condition, const std::string& message) {
  if (!condition) throw std::runtime_error(message);
}

bool same(const Reals& a, const Reals& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](Real x, Real y) {
    return std::isnan(x) ? std::isnan(y) : x == y && std::signbit(x) == std::signbit(y);
  });
}

}  // namespace

void check_conversions() {
  using namespace cpu;
  constexpr int kValues = 1 << 16;
  for (DType type : {DType::bfloat16, DType::float16}) {
    const std::string name = format_of(type).name;
    const Buffer every(type, kValues, true), widened(DType::float32, kValues, true);
    for (int i = 0; i < kValues; ++i) reinterpret_cast<uint16_t*>(every.data())[i] = i;
    OPFORGE_ISA_SELECT(to_reals)(type, every.data(), widened.data(), kValues);
    require(same(widened.values(), every.values()), name + " widens wrongly");

    // Every float whose last 12 bits are zero, which takes in all ties, and those next to it.
    constexpr int kFloats = 3 << 20;
    const Buffer floats(DType::float32, kFloats, true), narrowed(type, kFloats, true);
    for (uint32_t i = 0; i < kFloats; ++i) {
      uint32_t bits = (i / 3 << 12) + i % 3 - 1;
      if ((bits & 0x7fffffff) > 0x7f800000) bits |= 0x400000;  // arithmetic gives only quiet NaNs
      std::memcpy(floats.data() + sizeof bits * i, &bits, sizeof bits);
    }
    OPFORGE_ISA_SELECT(from_reals)(type, floats.data(), narrowed.data(), kFloats);
    require(same(narrowed.values(), Buffer(type, floats.values(), true).values()),
            name + " rounds wrongly");
  }
}

void check_streaming(const cpu::Context& context) {
  for (DType type : {DType::float32, DType::bfloat16}) {
    constexpr int64_t kRows = 4096;
    const int64_t element = format_of(type).bytes, cols = 4096 / element + 32, size = kRows * cols;
    const Buffer input(type, size, true), mean(DType::float32, 2 * kRows, true);
    const Buffer rstd(DType::float32, 2 * kRows, true);
    for (int64_t i = 0; i < size * element / 2; ++i) {  // numbers near 1 or -1, in either type
      reinterpret_cast<uint16_t*>(input.data())[i] = 0x3f00 | (i * i / 7 & 0x80ff);
    }
    Buffer streamed(type, size, true), stored(type, size, false);
    require(cpu::should_stream(streamed.data(), type, size, cols, context),
            "the shape does not stream");
    const auto compare = [&](const std::string& name, auto problem, auto output) {
      for (const Buffer* buffer : {&streamed, &stored}) {
        problem.*output = buffer->data();
        cpu::run(problem, context);
      }
      require(streamed.take() == stored.take(), name + " differs when it streams");
    };

    const Types types{type, type};
    void *x = input.data(), *m = mean.data(), *r = rstd.data(), *none = nullptr;
    compare("layer_norm",
            RowForward{types, kRows, cols, true, 1e-5, x, none, none, none, none, none, m, r},
            &RowForward::output);
    compare("layer_norm's gradient",
            RowBackward{types, kRows, cols, true, x, none, x, none, m, r, none, none, none},
            &RowBackward::grad_input);
    for (bool channels_last : {false, true}) {
      const FeatureShape shape{2, cols, kRows / 2, channels_last};
      compare("group_norm", GroupForward{types, shape, 32, 1e-5, x, none, none, none, m, r, none},
              &GroupForward::output);
      compare("group_norm's gradient",
              GroupBackward{types, shape, 32, x, x, none, m, r, none, none, none},
              &GroupBackward::grad_input);
      const Buffer grad_weight(type, cols, true);
      compare("batch_norm's gradient in evaluation",
              BatchBackward{types, shape, false, x, x, none, m, r, none, grad_weight.data(), none},
              &BatchBackward::grad_input);
    }
  }
}

void check_transposed(const cpu::Context& context) {
  for (DType type : {DType::float32, DType::float64, DType::bfloat16}) {
    for (const auto& [rows, cols] : {std::pair<int64_t, int64_t>{3, 5}, {9, 37}, {2701, 50}}) {
      const auto transposed = [rows = rows, cols = cols](const Reals& values) {
        Reals results(values.size());
        for (int64_t i = 0; i < rows * cols; ++i) results[i % cols * rows + i / cols] = values[i];
        return results;
      };
      Reals values(rows * cols);
      for (int64_t i = 0; i < rows * cols; ++i) values[i] = i * i % 61 - 30;
      const Buffer by_row(type, values, false), by_column(type, transposed(values), false);
      const Buffer plain(type, rows * cols, false), turned(type, rows * cols, false);
      const Buffer mean(DType::float64, cols, true), rstd(DType::float64, cols, true);
      const Types types{type, type};
      void* none = nullptr;

      RowForward layer{types, rows, cols,         true, 1e-5, by_row.data(), none,
                       none,  none, plain.data(), none, none, none};
      cpu::run(layer, context);
      const RowStrides strides{{1, 1, rows}, {0, 0, 1}, rows};
      layer.input = by_column.data();
      layer.input_strides = &strides;
      layer.output = turned.data();
      cpu::run(layer, context);
      require(same(turned.values(), plain.values()), "layer_norm differs on transposed input");

      GroupForward instance{
          types, {1, cols, rows, true}, cols,        1e-5,        by_row.data(), none,
          none,  plain.data(),          mean.data(), rstd.data(), none};
      cpu::run(instance, context);
      instance.contiguous_output = true;
      instance.output = turned.data();
      cpu::run(instance, context);
      require(same(turned.values(), transposed(plain.values())), "contiguous output differs");
    }
  }
}

}  // namespace normkernels::testing
