// Transposes squares of 16 bytes a side, which every instruction set can shuffle quickly.
#include <utility>

#include "cpu/isa/pack.h"
#include "cpu/loops.h"

namespace normkernels::cpu::OPFORGE_ISA {
namespace {

// The elements of a and b in turns, from number kFirst of each on.
template <size_t kFirst, class Line, size_t... kLane>
NK_INLINE Line interleave(Line a, Line b, std::index_sequence<kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * sizeof...(kLane))...);
#else
  return __builtin_shuffle(a, b, Line{(kFirst + kLane / 2 + kLane % 2 * sizeof...(kLane))...});
#endif
}

template <class Word>
constexpr int kSide = 16 / sizeof(Word);

template <class Word, size_t... kLine>
NK_INLINE void transpose_square(const Word* from, int64_t from_stride, Word* to, int64_t to_stride,
                                std::index_sequence<kLine...> lanes) {
  using Line = Register<Word, 16>;
  constexpr size_t kHalf = kSide<Word> / 2;
  Line lines[] = {read<Line>(from + kLine * from_stride)...};
#pragma GCC unroll 3
  for (int step = 1; step < kSide<Word>; step *= 2) {
    const Line mixed[] = {
        interleave<kLine % 2 * kHalf>(lines[kLine / 2], lines[kLine / 2 + kHalf], lanes)...};
    ((lines[kLine] = mixed[kLine]), ...);
  }
  (std::memcpy(to + kLine * to_stride, &lines[kLine], sizeof(Line)), ...);
}

// Calls body(index) for steps that cover `count`. The last may overlap the one before.
template <int kStep, class Body>
NK_INLINE void for_steps(int64_t count, Body body) {
  for (int64_t i = 0; i < count; i += kStep) body(i < count - kStep ? i : count - kStep);
}

template <class Word>
NK_INLINE void prefetch_runs(const Word* first, int64_t stride, int64_t length) {
  for (int run = 0; run < kSide<Word>; ++run) {
    const uintptr_t start = reinterpret_cast<uintptr_t>(first + run * stride + length);
    for (uintptr_t byte = 0; byte < length * sizeof(Word); byte += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(start + byte), 0, 2);
    }
  }
}

template <class Word>
void transpose_words(const Word* from, int64_t from_stride, Word* to, int64_t to_stride,
                     int64_t rows, int64_t columns) {
  constexpr int kStep = kSide<Word>;
  const auto square = [&](int64_t row, int64_t column) NK_LAMBDA {
    transpose_square(from + row * from_stride + column, from_stride, to + column * to_stride + row,
                     to_stride, std::make_index_sequence<kStep>());
  };
  if (rows < kStep || columns < kStep) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        std::memcpy(to + column * to_stride + row, from + row * from_stride + column, sizeof(Word));
      }
    }
  } else if (from_stride > to_stride) {
    for_steps<kStep>(rows, [&](int64_t row) NK_LAMBDA {
      prefetch_runs(from + row * from_stride, from_stride, columns);
      for_steps<kStep>(columns, [&](int64_t column) NK_LAMBDA { square(row, column); });
    });
  } else {
    for_steps<kStep>(columns, [&](int64_t column) NK_LAMBDA {
      prefetch_runs(to + column * to_stride, to_stride, rows);
      for_steps<kStep>(rows, [&](int64_t row) NK_LAMBDA { square(row, column); });
    });
  }
}

}  // namespace

void transpose(DType type, const void* from, int64_t from_stride, void* to, int64_t to_stride,
               int64_t rows, int64_t columns) {
  const auto as = [&](auto word) {
    using Word = decltype(word);
    transpose_words(static_cast<const Word*>(from), from_stride, static_cast<Word*>(to), to_stride,
                    rows, columns);
  };
  if (type == DType::float64) return as(uint64_t{});
  type == DType::float32 ? as(uint32_t{}) : as(uint16_t{});
}

}  // namespace normkernels::cpu::OPFORGE_ISA
