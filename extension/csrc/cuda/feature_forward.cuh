#pragma once

#include "cuda/moments.cuh"
#include "cuda/tiling.cuh"

namespace normkernels::cuda {

// (x - center) * rstd * weight + shift. For huge data, rstd * weight alone would underflow.
template <class R>
struct alignas(16) PlaneMap {
  R half_center, twice_rstd, weight, shift;

  static __device__ PlaneMap of(R center, R rstd, R weight, R shift) {
    return {center * R(0.5), rstd * 2, weight, shift};
  }
  __device__ R operator()(R x) const {
    return fma(fma(x, R(0.5), -half_center) * twice_rstd, weight, shift);
  }
};

// output = table[plane](input), where `table` holds a PlaneMap<Real<T>> for each plane.
void apply_maps(DType type, const Features& features, const void* table, const void* input,
                void* output, const Context& context);

}  // namespace normkernels::cuda
