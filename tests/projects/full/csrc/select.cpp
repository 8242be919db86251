#include <opforge/isa.h>

#include "full/bits.h"

OPFORGE_ISA_DECLARE(int own_bits());
OPFORGE_ISA_DECLARE(int (*inline_copy())());

int vector_bits() { return OPFORGE_ISA_SELECT(own_bits)(); }

int shared_bits() { return baseline::inline_copy()(); }
