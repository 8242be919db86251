// The backward formula that all the normalizations share.
//
// With z = (x - mean) * rstd and g = grad_output * weight,
//   grad_input = rstd * (g - average(g) - z * average(g * z)).
// The saved mean is rounded, which offsets every z alike. The true z average to zero, so summing
// z beside the rest finds that offset, and it is taken out.
#pragma once

#include "cuda/moments.cuh"

namespace normkernels::cuda {

template <class R>
struct GradSums {
  R g, gz, z;

  static __device__ GradSums of(R g, R z) { return {g, g * z, z}; }
  __device__ void operator+=(const GradSums& other) {
    g += other.g;
    gz += other.gz;
    z += other.z;
  }
};

template <class R>
struct GradAverages {
  R g, gz, z_offset;

  static __device__ GradAverages of(const GradSums<R>& sums, R inverse_count, bool centered) {
    const R g = centered ? sums.g * inverse_count : 0;
    const R z_offset = centered ? sums.z * inverse_count : 0;
    return {g, sums.gz * inverse_count - z_offset * g, z_offset};
  }
};

template <class R>
struct alignas(2 * sizeof(R)) ParamGrads {
  R weight, bias;

  __device__ void operator+=(const ParamGrads& other) {
    weight += other.weight;
    bias += other.bias;
  }

  template <class Problem>
  __device__ void store(const Problem& problem, int64_t index) const {
    store_param(problem.grad_weight, problem.types.params, index, weight);
    store_param(problem.grad_bias, problem.types.params, index, bias);
  }
};

}  // namespace normkernels::cuda
