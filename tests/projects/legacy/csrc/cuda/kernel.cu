#include <c10/cuda/CUDAStream.h>

__global__ void fill_kernel(float* out) { out[threadIdx.x] = 1; }

void fill(float* out) { fill_kernel<<<1, 32, 0, c10::cuda::getCurrentCUDAStream()>>>(out); }
