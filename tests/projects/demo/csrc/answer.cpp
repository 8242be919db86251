#include "answer.h"

// Plain C, so that tests can call it through ctypes without the seconds that torch takes to import.
extern "C" __attribute__((visibility("default"))) int answer() {
  return kAnswer + 100 * USE_FAST + 1000 * USE_FASTER;
}
