#pragma once

extern "C" __attribute__((visibility("default"))) int vector_bits();
extern "C" __attribute__((visibility("default"))) int shared_bits();

// Every level emits a copy of this under one name, and the linker keeps only one.
__attribute__((noinline)) inline int compiled_bits() {
#if defined(__AVX512F__)
  return 512;
#elif defined(__AVX2__)
  return 256;
#else
  return 128;
#endif
}
