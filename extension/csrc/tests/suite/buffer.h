// Typed host memory that notices writes past its ends.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/problems.h"

namespace normkernels::testing {

// Wide enough in range and precision to judge float64.
using Real = long double;
using Reals = std::vector<Real>;

struct Format {
  const char* name;
  int bytes;
  Real epsilon, smallest, largest;
};

const Format& format_of(DType type);

// Starts `offset` bytes after a 64-byte boundary, and filled with NaN. Size 0 is a null pointer.
class Bytes {
 public:
  Bytes(size_t size, size_t offset);
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;
  ~Bytes();

  unsigned char* data() const { return size_ == 0 ? nullptr : block_ + start_; }
  // Returns the contents and restores the fill. Throws if the margins were written to.
  std::string take();

 private:
  size_t size_, start_, capacity_;
  unsigned char* block_;
};

class Buffer : public Bytes {
 public:
  Buffer(DType type, int64_t count, bool aligned);
  // Holds `values`, rounded to the nearest of the type.
  Buffer(DType type, const Reals& values, bool aligned);

  DType type() const { return type_; }
  Reals values() const;

 private:
  DType type_;
  int64_t count_;
};

}  // namespace normkernels::testing
