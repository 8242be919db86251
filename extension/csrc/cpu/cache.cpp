#include <fstream>

#include "kernels/cpu.h"

namespace normkernels::cpu {

// sysconf would count all the caches of a package, of which a core uses only its own.
int64_t last_level_cache_bytes() {
  static const int64_t bytes = [] {
    int64_t kilobytes = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kilobytes;
    return kilobytes > 0 ? kilobytes << 10 : 32 << 20;
  }();
  return bytes;
}

}  // namespace normkernels::cpu
