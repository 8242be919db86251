#pragma once

#include "cuda_runtime.h"

struct __half {
  uint16_t bits;

  __half() = default;
  explicit __half(float value) {
    const uint32_t word = standin::bits_of(value), magnitude = word & 0x7fffffff;
    if (std::isnan(value)) {
      bits = 0x7fff;
    } else if (std::fabs(value) >= 65520) {
      bits = 0x7c00;
    } else if (std::fabs(value) < 0x1p-14f) {
      bits = static_cast<uint16_t>(std::nearbyint(std::fabs(value) * 0x1p24f));
    } else {
      bits = standin::shift_right_rounding(magnitude - ((127 - 15) << 23), 13);
    }
    bits |= word >> 16 & 0x8000;
  }

  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fff;
    const float value = magnitude > 0x7c00    ? NAN
                        : magnitude == 0x7c00 ? INFINITY
                                              : standin::float_of(magnitude << 13) * 0x1p112f;
    return bits & 0x8000 ? -value : value;
  }
};

struct __half2 {
  __half x, y;
};

inline __half2 __floats2half2_rn(float x, float y) { return {__half(x), __half(y)}; }
inline float2 __half22float2(__half2 pair) { return {float(pair.x), float(pair.y)}; }
