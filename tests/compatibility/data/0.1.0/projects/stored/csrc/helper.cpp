#include <torch/headeronly/macros/Macros.h>

int two() { return C10_LIKELY(true) ? 2 : 0; }
