// The files of this folder are compiled into both libraries. They define `backend::NAME`, which is
// cpu::NAME in one and cuda::NAME in the other, so every device gets the same checks.
#pragma once

#ifdef USE_CUDA
#include "ops/cuda/backend.h"
namespace normkernels {
namespace backend = cuda;
}
#else
#include "ops/cpu/backend.h"
namespace normkernels {
namespace backend = cpu;
}
#endif
