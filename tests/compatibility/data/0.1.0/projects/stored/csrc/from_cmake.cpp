#include <opforge/isa.h>
#include <stored/limits.h>

#if !defined(FAST_IN_CMAKE) || !USE_FAST || !defined(TORCH_TARGET_VERSION)
#error "a flag, or min-torch, did not reach the compiler"
#endif

#define EXPORTED extern "C" __attribute__((visibility("default")))

OPFORGE_ISA_DECLARE(const char* level_name());
OPFORGE_ISA_DECLARE(int forty());
int two();

EXPORTED const char* level() { return OPFORGE_ISA_SELECT(level_name)(); }
EXPORTED int answer() { return OPFORGE_ISA_SELECT(forty)() + two(); }
EXPORTED int limit() { return stored::kLimit; }

EXPORTED const char* active_level() {
  static_assert(opforge::Isa::baseline < opforge::Isa::avx2);
  static_assert(opforge::Isa::avx2 < opforge::Isa::avx512);
  const opforge::Isa active = opforge::active_isa();
  return active <= opforge::supported_isa() ? opforge::isa_name(active) : "unsupported";
}
