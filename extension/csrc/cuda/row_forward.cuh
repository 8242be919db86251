#pragma once

#include "kernels/cuda.h"

namespace normkernels::cuda {

// Runs a group_norm as rows, reading its input once, if each group is contiguous and fits in one
// block's registers. Otherwise returns false and launches nothing.
bool run_groups_as_rows(const GroupForward& problem, const Context& context);

}  // namespace normkernels::cuda
