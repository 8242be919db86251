#include "cuda/feature_forward.cu"
