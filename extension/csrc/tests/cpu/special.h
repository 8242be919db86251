// Checks of the CPU kernels that the common suite cannot make. Each throws if it fails.
#pragma once

#include "kernels/cpu.h"

namespace normkernels::testing {

// Every 16-bit value widens exactly; every tie, and its neighbours, round as they should.
void check_conversions();
// Outputs large enough to be written past the cache equal those written the ordinary way.
void check_streaming(const cpu::Context& context);
// Transposed input gives what its contiguous copy does.
void check_transposed(const cpu::Context& context);

}  // namespace normkernels::testing
