// The checks that need more than a formula. Each throws an exception that describes a failure.
#pragma once

namespace normkernels::testing {

void check_standin_rules();
void check_launch_errors();
void check_large_indices();

}  // namespace normkernels::testing
