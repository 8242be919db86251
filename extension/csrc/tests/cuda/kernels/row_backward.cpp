#include "cuda/row_backward.cu"
