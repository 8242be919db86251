#include <opforge/isa.h>

#include "full/bits.h"

int main() { return vector_bits() == 128 << static_cast<int>(opforge::active_isa()) ? 0 : 1; }
