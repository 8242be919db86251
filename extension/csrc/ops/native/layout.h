// The two layouts that kernels read and write: contiguous, and with the channels innermost.
#pragma once

#include <opforge/kernel.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/problems.h"

namespace normkernels {

// Sizes or strides. For a small input, a call spends most of its time in malloc, so those of the
// usual ranks stay on the stack.
class Dims {
 public:
  explicit Dims(size_t count) : count_(count), many_(count > kFew ? count : 0) {}

  int64_t& operator[](size_t dim) { return count_ > kFew ? many_[dim] : few_[dim]; }
  operator opforge::Sizes() const { return {count_ > kFew ? many_.data() : few_, count_}; }

 private:
  static constexpr size_t kFew = 6;

  size_t count_;
  int64_t few_[kFew] = {};
  std::vector<int64_t> many_;
};

inline Dims dense_strides(opforge::Sizes sizes, bool channels_last) {
  Dims strides(sizes.size());
  uint64_t step = 1;  // unsigned, as the other sizes of an empty tensor may multiply to anything
  const auto place = [&](size_t dim) {
    strides[dim] = static_cast<int64_t>(step);
    step *= std::max<int64_t>(sizes[dim], 1);
  };
  if (channels_last) place(1);
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (!(channels_last && dim == 1)) place(dim);
  }
  return strides;
}

inline bool is_dense(const opforge::Tensor& tensor, bool channels_last) {
  if (!channels_last) return tensor.is_contiguous();
  const opforge::Sizes sizes = tensor.sizes(), strides = tensor.strides();
  Dims dense = dense_strides(sizes, true);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && strides[dim] != dense[dim]) return false;
  }
  return true;
}

// Where the rows of a tensor lie, whose columns are its last `column_dims` dimensions, if the CPU
// kernels can read them there.
inline std::optional<RowStrides> row_strides(const opforge::Tensor& tensor, size_t column_dims) {
  const opforge::Sizes sizes = tensor.sizes(), strides = tensor.strides();
  // Joins dimensions into at most `room`, from the last, and returns whether that was enough.
  const auto join = [&](size_t begin, size_t end, int64_t* joined, int64_t* steps, int room) {
    int slot = room - 1;
    for (size_t dim = end; dim-- > begin;) {
      if (sizes[dim] == 1) continue;
      if (joined[slot] > 1 && strides[dim] != joined[slot] * steps[slot] && --slot < 0)
        return false;
      if (joined[slot] == 1) steps[slot] = strides[dim];
      joined[slot] *= sizes[dim];
    }
    return true;
  };
  RowStrides rows{{1, 1, 1}, {0, 0, 0}, 1};
  int64_t columns = 1;
  const size_t split = sizes.size() - column_dims;
  if (!join(0, split, rows.sizes, rows.strides, 3) ||
      !join(split, sizes.size(), &columns, &rows.column, 1)) {
    return std::nullopt;
  }
  return rows.column == 1 || rows.strides[2] == 1 ? std::optional(rows) : std::nullopt;
}

// Whether results for this [batch, channels, ...] input have their channels innermost.
inline bool is_channels_last(const opforge::Tensor& input) {
  return input.dim() > 2 && input.size(1) > 1 && input.stride(1) == 1 && !input.is_contiguous();
}

}  // namespace normkernels
