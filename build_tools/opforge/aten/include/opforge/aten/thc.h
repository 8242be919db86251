// Helpers of the THC library, which torch has dropped.
#pragma once

#include <opforge/aten/cuda.h>

template <class T>
C10_HOST_DEVICE inline T THCCeilDiv(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
C10_HOST_DEVICE inline T THCRoundUp(T a, T b) {
  return THCCeilDiv(a, b) * b;
}
