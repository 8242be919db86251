// Compiled into every library, so that the loader can report the instruction set in use.
#include "opforge/isa.h"

extern "C" __attribute__((visibility("default"))) const char* opforge_isa() {
  return opforge::isa_name(opforge::active_isa());
}
