#include "full/bits.h"

namespace OPFORGE_ISA {

int own_bits() {
#if defined(__AVX512F__)
  return 512;
#elif defined(__AVX2__)
  return 256;
#else
  return 128;
#endif
}

int (*inline_copy())() { return &compiled_bits; }

}  // namespace OPFORGE_ISA
