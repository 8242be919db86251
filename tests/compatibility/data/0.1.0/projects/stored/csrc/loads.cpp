#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

int main() {
  const bool has_torch = aoti_torch_dtype_float32() != aoti_torch_dtype_float64();
  return has_torch && dlsym(RTLD_DEFAULT, "answer") ? SUCCESS : 1;
}
