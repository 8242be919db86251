#pragma once

#include "cuda/moments.cuh"
#include "cuda/tiling.cuh"

namespace normkernels::cuda {

// output = table[plane](input), where `table` holds an Affine<Real<T>> for each plane.
void apply_affine(DType type, const Features& features, const void* table, const void* input,
                  void* output, const Context& context);

}  // namespace normkernels::cuda
