#include "cpu/loops.h"
#include "kernels/cpu.h"

namespace normkernels::cpu {

void convert(DType from_type, const void* from, DType to_type, void* to, int64_t count) {
  if (to_type == DType::float32) return OPFORGE_ISA_SELECT(to_reals)(from_type, from, to, count);
  OPFORGE_ISA_SELECT(from_reals)(to_type, from, to, count);
}

}  // namespace normkernels::cpu
