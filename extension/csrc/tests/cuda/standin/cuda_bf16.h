#pragma once

#include "cuda_runtime.h"

struct __nv_bfloat16 {
  uint16_t bits;

  __nv_bfloat16() = default;
  explicit __nv_bfloat16(float value)
      : bits(std::isnan(value) ? 0x7fff
                               : standin::shift_right_rounding(standin::bits_of(value), 16)) {}

  explicit operator float() const { return standin::float_of(uint32_t{bits} << 16); }
};

struct __nv_bfloat162 {
  __nv_bfloat16 x, y;
};

inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return {__nv_bfloat16(x), __nv_bfloat16(y)};
}
