#include "cuda/quantized.cu"
