// torch's complex numbers name these, and the real header brings hundreds of others. They are only
// declared, so a file that computes with them fails, and is compiled again with Thrust.
#pragma once

#include <cfloat>

namespace thrust {
template <class T>
struct complex;
void abs(...), polar(...), sqrt(...), pow(...), exp(...), log(...), log10(...);
void sin(...), cos(...), tan(...), asin(...), acos(...), atan(...);
void sinh(...), cosh(...), tanh(...), asinh(...), acosh(...), atanh(...);
}  // namespace thrust
