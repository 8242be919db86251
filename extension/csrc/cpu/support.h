// Threads, scratch memory and parameters, for the files that divide the work.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "cpu/loops.h"
#include "kernels/cpu.h"

namespace normkernels::cpu {

constexpr int64_t kCacheLine = 64;

inline int64_t element_bytes(DType type) {
  return type == DType::float64 ? 8 : type == DType::float32 ? 4 : 2;
}

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// How many threads `elements` are worth waking.
inline int64_t useful_threads(int64_t elements, const Context& context) {
  constexpr int64_t kElementsPerThread = 1 << 15;
  return std::max<int64_t>(1, std::min<int64_t>(context.threads, elements / kElementsPerThread));
}

// Calls body(part, begin, end) for even parts of [0, count). Results depend on the number of parts,
// never on which thread took which.
template <class Body>
void in_parts(const Context& context, int64_t count, int64_t parts, Body body) {
  if (parts == 1) return body(0, 0, count);
  auto task = [&](int64_t part) { body(part, count * part / parts, count * (part + 1) / parts); };
  context.parallel_for(
      parts, [](void* state, int64_t part) { (*static_cast<decltype(task)*>(state))(part); },
      &task);
}

// Whether a tensor, beside others like it, is unlikely to be in the cache or to stay there.
// More cores bring more cache, and do not write to memory any quicker.
inline bool is_large(DType type, int64_t elements, const Context& context) {
  return elements * element_bytes(type) >= int64_t{4 << 20} * std::min(context.threads, 4);
}

// Whether to write an output past the cache, which saves reading it first. That pays only if it
// does not fit there beside its input, or the next operator would have to fetch it from memory.
// Each run of `length` must start a cache line.
inline bool should_stream(const void* output, DType type, int64_t elements, int64_t length,
                          const Context& context) {
  constexpr int64_t kCoresPerCache = 8;
  const int64_t cache = context.cache_bytes * divide_up(context.threads, kCoresPerCache);
  return 2 * elements * element_bytes(type) >= cache &&
         length * element_bytes(type) % kCacheLine == 0 &&
         reinterpret_cast<uintptr_t>(output) % kCacheLine == 0;
}

// How many positions of a feature map to transpose at a time: whole cache lines of each channel,
// and few enough to stay in the cache.
inline int64_t transposed_run(DType type, int64_t channels) {
  constexpr int64_t kBlockBytes = 16 << 10, kLeastLines = 4;
  const int64_t lines = std::max(kBlockBytes / kCacheLine / channels, kLeastLines);
  return lines * kCacheLine / element_bytes(type);
}

// The address of an element, or null if the array is absent.
template <class Void>
Void* advanced(Void* array, int64_t index, int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
  return array ? static_cast<Byte*>(array) + index * bytes : nullptr;
}

// Uninitialized arrays of equal length, each on cache lines of its own, for one or more workers.
template <class T>
class Scratch {
 public:
  Scratch(int64_t arrays, int64_t length, int64_t workers = 1)
      : stride_(divide_up(length, kPerLine) * kPerLine),
        worker_stride_(arrays * stride_ + (arrays > 0 && workers > 1 ? kGap : 0)) {
    const int64_t count = workers * worker_stride_ + kPerLine;
    if (count > kInside) heap_.reset(new T[count]);
    T* memory = heap_ ? heap_.get() : inside_;
    first_ = memory + -reinterpret_cast<uintptr_t>(memory) % kCacheLine / sizeof(T);
  }
  Scratch(const Scratch&) = delete;

  T* operator[](int64_t array) const { return of(0, array); }
  T* of(int64_t worker, int64_t array = 0) const {
    return first_ + worker * worker_stride_ + array * stride_;
  }

 private:
  static constexpr int64_t kPerLine = kCacheLine / sizeof(T);
  // A processor prefetches past the end of an array, and would take another worker's lines away.
  static constexpr int64_t kGap = 64 * kPerLine;
  // On a single row, malloc would take as long as the kernel.
  static constexpr int64_t kInside = 129 * kPerLine;

  int64_t stride_, worker_stride_;
  std::unique_ptr<T[]> heap_;
  T* first_;
  T inside_[kInside];
};

// A parameter as reals: itself, a widened copy, or copies of `absent` if it is null.
template <class R>
class Reals {
 public:
  Reals(DType type, const void* values, int64_t count, R absent)
      : is_copy_(count > 0 && (!values || element_bytes(type) != sizeof(R))),
        copy_(is_copy_, count),
        data_(is_copy_ ? copy_[0] : static_cast<const R*>(values)) {
    if (is_copy_ && values) OPFORGE_ISA_SELECT(to_reals)(type, values, copy_[0], count);
    if (is_copy_ && !values) std::fill_n(copy_[0], count, absent);
  }

  const R* data() const { return data_; }
  R operator[](int64_t index) const { return data_[index]; }

 private:
  bool is_copy_;
  Scratch<R> copy_;
  const R* data_;
};

// Adds up one array of each of the `parts` workers into a gradient, if that is wanted.
template <class R, class Total>
void write_gradient(const Scratch<Total>& totals, int64_t array, int64_t parts, DType type,
                    void* gradient, int64_t count) {
  constexpr int64_t kBlock = 512;
  for (int64_t start = 0; gradient && start < count; start += kBlock) {
    const int64_t size = std::min(kBlock, count - start);
    Total* sums = totals[array] + start;
    for (int64_t part = 1; part < parts; ++part) {
      const Total* addend = totals.of(part, array) + start;
      for (int64_t i = 0; i < size; ++i) sums[i] += addend[i];
    }
    R rounded[kBlock];
    std::copy_n(sums, size, rounded);
    void* destination = static_cast<char*>(gradient) + start * element_bytes(type);
    OPFORGE_ISA_SELECT(from_reals)(type, rounded, destination, size);
  }
}

}  // namespace normkernels::cpu
