#pragma once

#include "kernels/cpu.h"

namespace normkernels::cpu {

// The forward pass of a batch_norm that is not training.
void evaluate(const BatchForward& problem, const Context& context);

}  // namespace normkernels::cpu
