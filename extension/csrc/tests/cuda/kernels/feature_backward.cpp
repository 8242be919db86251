#include "cuda/feature_backward.cu"
