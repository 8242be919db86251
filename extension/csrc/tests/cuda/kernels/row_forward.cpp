#include "cuda/row_forward.cu"
