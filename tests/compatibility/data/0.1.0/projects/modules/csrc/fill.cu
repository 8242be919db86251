__global__ void fill(float* out) { *out = 1; }
